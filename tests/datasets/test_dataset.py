import numpy as np
import pytest

from palm.attrs import BATCH, IGNORE, TEXT_INPUTS, TOKENS, Attr
from palm.datasets import packing
from palm.datasets.dataset import Dataset, learn_labels
from palm.errors import PalmError
from palm.readers.encodings.text import TextEncoding
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from tests.readers.tiny import Number, WordNumbers, asking, pieces, row, sentences


def dataset_of(tokenizer, rows, targets, **options):
    return Dataset.from_rows(rows, Reader(tokenizer, **options), targets)


def whole(dataset, rows=None, seed=0, epoch=0):
    rows = np.arange(len(dataset)) if rows is None else np.array(rows)
    (batch,) = dataset.batches(rows, limit=10**6, seed=seed, epoch=epoch)
    return batch


def test_batches_equal_rows_encoded_one_by_one(any_tokenizer, monkeypatch):
    monkeypatch.setattr(packing, "_CHUNK_ROWS", 7)
    # The labels outgrow one narrow type after another from chunk to chunk.
    rows = [
        {"tokens": text.split(), "value": n / 2 if n < 30 else n / 7, "tags": [n**4] * 12}
        for n, text in enumerate(sentences(50))
    ]
    targets = {"number": Number("value"), "tags": WordNumbers("tags")}
    reader = Reader(any_tokenizer, max_length=12)
    dataset = Dataset.from_rows(rows, reader, targets)
    order = np.random.default_rng(0).permutation(50)
    expected = []
    for example in reader.encode([row(**rows[index]) for index in order]):
        tags = targets["tags"].encode(example.row["tags"], example)
        values = [example.row["value"]] + [np.nan] * len(tags)
        expected += zip(example.windows, tags, values, strict=False)
    batches = dataset.batches(order, limit=8, seed=0, epoch=0)

    assert len(expected) > len(dataset) == 50
    assert sorted(np.concatenate([b.windows for b in batches])) == list(range(len(expected)))
    assert dataset.window_counts.sum() == len(expected)
    for number, batch in enumerate(batches):
        windows, tags, values = zip(*expected[8 * number : 8 * number + 8], strict=True)
        np.testing.assert_equal(batch.inputs, reader.pad(windows))
        assert {array.dtype.name for array in batch.inputs.values()} == {"int64"}
        assert batch.tokens == dataset.window_lengths[batch.windows].sum()
        assert batch.tokens == sum(len(window.ids) for window in windows)
        value = batch.labels["number"]["value"]
        np.testing.assert_array_equal(value, np.float32(values), strict=True)
        width = batch.inputs["input_ids"].shape[1]
        wide = [[*own["tags"], *[IGNORE] * (width - len(own["tags"]))] for own in tags]
        np.testing.assert_array_equal(batch.labels["tags"]["tags"], np.array(wide), strict=True)


def test_a_row_without_a_label_is_skipped_by_that_head_and_counted(wordpiece):
    rows = [{"text": "a", "x": 1}, {"text": "a b", "tags": [3, 4]}, {"text": "c", "x": None}]
    dataset = dataset_of(wordpiece, rows, {"x": Number("x"), "tags": WordNumbers("tags")})
    assert dataset.labelled == {"x": 1, "tags": 1}
    assert [whole(dataset, [index]).labelled for index in range(3)] == [{"x"}, {"tags"}, set()]
    assert whole(dataset, [0]).labels["tags"]["tags"].tolist() == [[IGNORE] * 3]
    assert dataset.warnings == [
        "rows: rows with no 'x', which the head 'x' skips: 2 (first at row 2). "
        "And 1 more like it: 'tags': 2 (first at row 1)"
    ]


def test_joined_data_sets_equal_one_of_all_their_rows(wordpiece):
    labelled = [{"text": "a b c d", "x": 0.1, "tags": [1, 2, 3, 400]}]
    unlabelled = [{"text": text} for text in sentences(5)]
    targets = {"x": Number("x"), "tags": WordNumbers("tags")}
    first, second, expected = (
        dataset_of(wordpiece, rows, targets, max_length=5)
        for rows in (labelled, unlabelled, labelled + unlabelled)
    )
    both = first.followed_by(second)
    np.testing.assert_equal(vars(whole(both)), vars(whole(expected)))
    assert both.labelled == {"x": 1, "tags": 1}
    assert both.warnings == first.warnings + second.warnings


def test_labels_may_have_an_axis_of_their_own(wordpiece):
    class Boxes(Number):
        label_attrs = {"boxes": Attr((BATCH, -1, 2), "int64")}

        def encode(self, gold, example):
            return [{"boxes": np.ones((int(gold), 2))}]

    rows = [{"text": "a", "label": count} for count in (2, 1, None)]
    boxes = whole(dataset_of(wordpiece, rows, {"h": Boxes()})).labels["h"]["boxes"]
    assert boxes[:, :, 0].tolist() == [[1, 1], [1, IGNORE], [IGNORE, IGNORE]]


@pytest.mark.parametrize(
    ("shape", "given", "message"),
    [
        ((BATCH, 3), [{"y": np.zeros(2)}], r"float32\[batch, 3\], but gave \[2\]"),
        ((BATCH, TOKENS), [{"y": np.zeros(2)}], "a value for each token"),
        ((BATCH,), [{"z": np.zeros(())}], "must give 'y'"),
        ((BATCH,), [{"y": np.zeros(())}] * 2, "more windows"),
        ((BATCH, 3, TOKENS), [{"y": np.zeros((3, 3))}], "may vary in size"),
        ((BATCH, TOKENS, TOKENS), [{"y": np.zeros((1, 9))}], "each pair of tokens"),
        ((BATCH, TOKENS, TOKENS), [{"y": np.zeros(3)}], "must give 'y'"),
    ],
)
def test_a_target_that_breaks_its_declaration_is_named(wordpiece, shape, given, message):
    target = asking("text", label_attrs={"y": Attr(shape)}, encode=lambda *_: given)
    with pytest.raises(PalmError, match=f"head 'mine'.*{message}"):
        dataset_of(wordpiece, [{"text": "a"}], {"mine": target})


def test_a_plugin_reader_may_add_an_input(wordpiece):
    class Positions(Reader):
        outputs = {**TEXT_INPUTS, "place": Attr((BATCH, TOKENS), "float32")}

        def encode(self, rows):
            examples = super().encode(rows)
            for window in (example.windows[0] for example in examples if example.text):
                window.extra["place"] = [at / 2 for at in range(len(window.ids))]
            return examples

    targets = {"h": asking("text")}
    dataset = Dataset.from_rows([{"text": "a b"}, {"text": "c"}], Positions(wordpiece), targets)
    assert whole(dataset).inputs["place"].tolist() == [[0, 0.5, 1, 1.5], [0, 0.5, 1, 0]]
    with pytest.raises(PalmError, match="declares 'place'"):
        Dataset.from_rows([{"text": ""}], Positions(wordpiece), targets)


def test_ranked_pairs_stay_adjacent_and_a_row_without_one_is_counted(wordpiece):
    rows = [
        {"text_a": "a", "text_b": better, "worse": worse}
        for better, worse in [("b", "c"), ("d", ""), ("e", "f"), ("g", "h")]
    ]
    dataset = dataset_of(wordpiece, rows, {"rank": asking("pairwise", "worse")})
    batches = dataset.batches(np.array([2, 0, 1]), limit=2, seed=0, epoch=0)
    assert [pieces(wordpiece, b.inputs["input_ids"][:, 3]) for b in batches] == ["g h b c", "e f"]
    assert dataset.lines(range(len(dataset))) == [1, 3, 4]
    assert "no 'worse'" in dataset.warnings[0]


def test_training_masks_are_fresh_each_epoch_whatever_the_batch(wordpiece):
    rows = [{"text": text} for text in sentences(40)]
    dataset = dataset_of(wordpiece, rows, {"mlm": asking("masked")})
    batch = whole(dataset)
    assert batch.labelled == {"mlm"}
    np.testing.assert_equal(whole(dataset).inputs, batch.inputs)
    for other in (whole(dataset, epoch=1), whole(dataset, seed=1)):
        assert (other.inputs["hidden_ids"] != batch.inputs["hidden_ids"]).any(axis=1).mean() > 0.5
    for name, alone in whole(dataset, [5]).inputs.items():
        assert (alone[0] == batch.inputs[name][5, : alone.shape[1]]).all()
    hidden = batch.inputs["hidden_ids"]
    plain = whole(dataset_of(wordpiece, rows, {"h": asking("text")})).inputs["input_ids"]
    assert (np.where(hidden == IGNORE, batch.inputs["input_ids"], hidden) == plain).all()
    assert (hidden != IGNORE).any(axis=1).all()


def test_training_masks_follow_berts_shares(wordpiece):
    dataset = dataset_of(wordpiece, [{"text": "cat " * 100}] * 400, {"mlm": asking("masked")})
    inputs = whole(dataset).inputs
    chosen = inputs["hidden_ids"] != IGNORE
    shown = inputs["input_ids"][chosen]
    assert (chosen.sum(axis=1) == 15).all()
    assert not chosen[:, [0, -1]].any()
    assert chosen[:, 1:-1].mean(axis=0) == pytest.approx(0.15, abs=0.07)
    assert (shown == wordpiece.mask_id).mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == inputs["hidden_ids"][chosen]).mean() == pytest.approx(0.1, abs=0.02)
    assert wordpiece.special_ids.intersection(shown.tolist()) == {wordpiece.mask_id}


@pytest.mark.parametrize("encoding", ["text", "masked"])
def test_count_token(wordpiece, encoding):
    dataset = dataset_of(wordpiece, [{"text": "ß cat ß"}, {"text": "cat"}], {"h": asking(encoding)})
    ids = [wordpiece.unk_id, *wordpiece.ids(["cat"])[0], 250_000]
    assert [dataset.count_token(token) for token in ids] == [2, 2, 0]


def test_the_fingerprint_follows_what_is_trained_on(wordpiece, tokenizer_folders, tmp_path):
    def fingerprint(text="a cat", label=1, tokenizer=wordpiece, **options):
        rows = [{"text": text, "label": label}]
        return dataset_of(tokenizer, rows, {"h": Number()}, **options).fingerprint

    (tmp_path / "data.tsv").write_text("label\ttext\n1\ta cat\n")
    read = Dataset.read(tmp_path / "data.tsv", Reader(wordpiece), {"h": Number()})
    assert read.fingerprint == fingerprint()
    cased = Tokenizer.load(tokenizer_folders["wordpiece"], lowercase=False)
    changes = [{}, {"text": "a dog"}, {"label": 2}, {"max_length": 9}, {"tokenizer": cased}]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


def test_learn_labels_shows_every_row_and_fixes_the_columns(wordpiece, tmp_path):
    (tmp_path / "data.jsonl").write_text('{"sentence": "a"}\n{"sentence": "b", "label": 0}\n')
    seen = []
    reader = Reader(wordpiece)
    learn_labels(
        tmp_path / "data.jsonl", reader, {"h": asking("text", "label", observe=seen.append)}
    )
    assert [(row.line, row["sentence"]) for row in seen] == [(1, "a"), (2, "b")]
    assert reader.text == "sentence"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        (["a cat"], "row 1: a row is a mapping"),
        ([{"text": "a"}, {"text": "b", "labels": 1}], "mean 'labels'.*columns are: text, labels"),
        ([{"text": "a", "label": ""}], "'label' is empty"),
    ],
)
def test_data_that_teaches_nothing_is_refused(wordpiece, rows, message):
    with pytest.raises(PalmError, match=message):
        learn_labels(rows, Reader(wordpiece), {"h": Number()})


def test_a_missing_text_is_an_error_and_a_null_one_is_counted(wordpiece):
    targets = {"h": asking("text")}
    with pytest.raises(PalmError, match="row 2: there is no column 'text'"):
        dataset_of(wordpiece, [{"text": "a"}, {"txt": "b"}], targets)
    dataset = dataset_of(wordpiece, [{"text": "a"}, {"text": None}], targets)
    assert dataset.warnings == ["rows: rows with an empty 'text': 1 (first at row 2)"]


@pytest.mark.parametrize(
    ("inner", "dtype", "blank"), [((), "int64", IGNORE), ((2,), "float32", np.nan)]
)
def test_labels_for_pairs_of_tokens_are_padded_on_both_axes(wordpiece, inner, dtype, blank):
    def square(size):
        return np.arange(size * size * np.prod(inner, dtype=int)).reshape(size, size, *inner)

    target = asking(
        "words",
        label_attrs={"y": Attr((BATCH, TOKENS, TOKENS, *inner), dtype)},
        gold=lambda example: example.row.get("label"),
        encode=lambda gold, example: [{"y": square(len(w.ids))} for w in example.windows],
    )
    rows = [{"text": "a b", "label": 1}, {"text": "a b c"}, {"text": "a " * 20, "label": 1}]
    batch = whole(dataset_of(wordpiece, rows, {"h": target}, max_length=14), [2, 1, 0])
    sizes = batch.inputs["attention_mask"].sum(axis=1)
    assert len(sizes) > 3
    expected = np.full((len(sizes), 14, 14, *inner), blank, dtype)
    for window, size in enumerate(sizes):
        if window != len(sizes) - 2:
            expected[window, :size, :size] = square(size)
    np.testing.assert_array_equal(batch.labels["h"]["y"], expected, strict=True)


def test_a_plugin_encoding_says_what_training_needs(wordpiece):
    class Thrice(TextEncoding):
        together = 3

        def encode(self, texts):
            examples = super().encode(texts)
            for example in examples:
                example.windows *= 3 if example.text != "b" else 1
            return examples

        def redraw(self, inputs, windows, *, seed, epoch):
            inputs["token_type_ids"][:] = epoch

    rows = [{"text": text, "label": 1} for text in "abcd"]
    target = Number()
    target.encoding = Thrice
    dataset = dataset_of(wordpiece, rows, {"h": target})
    assert dataset.lines(range(len(dataset))) == [1, 3, 4]
    assert "skips" in dataset.warnings[0]
    batches = dataset.batches(np.arange(3), limit=2, seed=0, epoch=7)
    assert [len(batch.windows) for batch in batches] == [6, 3]
    assert (batches[0].inputs["token_type_ids"] == 7).all()
