import json
from itertools import product

import numpy as np
import pytest

import paddlepalm as palm
from palm import PalmError
from palm.runtime import paddle
from tests.compat import old


@pytest.fixture
def load(pretrained, tmp_path):
    def batches(cls, text, *arguments, size=8, **options):
        (tmp_path / "data").write_bytes(text.encode())
        reader = cls(pretrained / "vocab.txt", *arguments, **options)
        reader.register_with(old.ernie())
        reader.load_data(tmp_path / "data", size, 1, shuffle_train=False)
        return list(reader._iterator())

    return batches


def words(ids):
    return " ".join(old.WORDS[index] for index in ids)


def test_pairs_are_cut_and_padded_as_of_old(load, caplog):
    text = (
        "\ufeffqid\ttext_b\ttext_a\r\n1\tto to to to\tin in in\r\n\r\n"
        '2\t\tin in in in in in\r\n3\t"to\t[MASK] in[SEP]\r\n'
    )
    [batch] = load(palm.reader.MatchReader, text, 8, learning_strategy="pairwise", phase="predict")
    assert list(map(words, batch["token_ids"])) == [
        "[CLS] in in in [SEP] to to [SEP]",
        "[CLS] in in in in in [SEP] [PAD]",
        "[CLS] [MASK] in [UNK] [SEP] [UNK] to [SEP]",
    ]
    assert batch["segment_ids"][:2].tolist() == [[0] * 5 + [1] * 3, [0] * 8]
    assert batch["position_ids"][1].tolist() == [0, 1, 2, 3, 4, 5, 6, 0]
    assert "rows cut to 8 tokens: 3 (first at line 2)" in caplog.text


def test_every_piece_has_its_words_tag(load, caplog):
    text = "text_a\tlabel\nin\x02romes\x02york\tB-day\x02B-city\x02I-city\noslo\tB-city\n"
    [batch] = load(palm.reader.SequenceLabelReader, text, 8, old.DATA / "label_map.json")
    assert batch["label_ids"].tolist() == [[2, 2, 0, 0, 1, 2], [2, 0, 2, 2, 2, 2]]
    assert batch["seq_lens"].tolist() == [6, 3]
    assert "taken as O: 1" in caplog.text


def test_masked_positions_lead_to_their_labels(load):
    text = (old.DATA / "intent.train.tsv").read_text()
    [plain] = load(palm.reader.ClassifyReader, text, 32, size=48)
    [batch] = load(palm.reader.MaskLMReader, text, 32, size=48)
    restored = batch["token_ids"].copy()
    assert 0.6 < (restored.flat[batch["mask_pos"]] == old.WORDS.index("[MASK]")).mean() < 1
    restored.flat[batch["mask_pos"]] = batch["mask_label"]
    np.testing.assert_array_equal(restored, plain["token_ids"])
    assert set(batch["mask_pos"] // restored.shape[1]) == set(range(48))


@pytest.mark.parametrize("remove", [True, False])
def test_windows_without_the_whole_answer(load, remove):
    context = "we need to fly to new yorks on monday"
    qas = [{"id": 1, "question": "where", "answers": [{"text": "new york", "answer_start": 18}]}]
    text = json.dumps({"data": [{"paragraphs": [{"context": context, "qas": qas}]}]})
    [batch] = load(palm.reader.MRCReader, text, 8, 4, 2, remove_noanswer=remove)
    spans = zip(batch["token_ids"], batch["start_positions"], batch["end_positions"], strict=True)
    found = [words(ids[start : end + 1]) for ids, start, end in spans]
    assert found == (["new york"] if remove else ["[CLS]", "[CLS]", "new york", "[CLS]"])


def test_shuffling_follows_the_seed_and_leaves_numpy_alone(pretrained):
    def epochs(seed):
        reader = palm.reader.ClassifyReader(pretrained / "vocab.txt", 32, seed=seed)
        reader.load_data(old.DATA / "intent.train.tsv", 48, 2)
        return [batch["token_ids"].tolist() for batch in reader._iterator()]

    state = np.random.get_state()[1].copy()
    first, second = epochs(3)
    assert first != second
    assert sorted(first) == sorted(second)
    assert epochs(3) == [first, second] != epochs(4)
    np.testing.assert_array_equal(np.random.get_state()[1], state)


def test_a_second_file_replaces_the_first(pretrained):
    reader = palm.reader.MRCReader(pretrained / "vocab.txt", 32, 8, 8).clone("predict")
    for split, count in (("train", 48), ("test", 12)):
        reader.load_data(old.DATA / f"questions.{split}.json", 4)
        assert reader.num_examples == len(reader.get_epoch_outputs()["examples"]) == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label\ttext_a\n0\tin\nfood\tin\n", "line 3: the label is 'food'"),
        ("label\ttext\n0\tin\n", "no column 'text_a'"),
        ("label\ttext_a\n0\tin\n3\tin\n", "line 3: the label is 3, but the head has 3 classes"),
    ],
)
def test_bad_data_is_refused_before_training(pretrained, tmp_path, text, message):
    (tmp_path / "data").write_text(text)
    with pytest.raises(PalmError, match=message):
        old.classifier(pretrained).fit_reader(old.reader(pretrained, file=tmp_path / "data"))


def test_dead_arguments_warn_once(pretrained, caplog):
    for _ in range(2):
        palm.reader.ClassifyReader(pretrained / "vocab.txt", 32, "bpe")
    assert caplog.text.count("`tokenizer` has no effect") == 1


def test_the_crf_against_every_path():
    random = np.random.default_rng(0)
    table, vectors = random.normal(size=(5, 3)), random.normal(size=(2, 4, 3))
    labels, lengths = random.integers(3, size=(2, 4)), [4, 2]

    def run(phase):
        head = palm.head.SequenceLabel(3, 3, phase=phase)
        head.weight.set_value(np.eye(3, dtype="float32"))
        head.crfw.set_value(table.astype("float32"))
        reader = {"label_ids": paddle.to_tensor(labels), "seq_lens": paddle.to_tensor(lengths)}
        backbone = {"encoder_outputs": paddle.to_tensor(vectors, "float32")}
        return head.build({"reader": reader, "backbone": backbone})

    losses, paths = [], []
    for row, gold, length in zip(vectors, labels, lengths, strict=True):
        scores = {
            path: row[range(length), path].sum()
            + table[0, path[0]]
            + table[1, path[-1]]
            + table[2:][path[:-1], path[1:]].sum()
            for path in product(range(3), repeat=length)
        }
        losses.append(np.logaddexp.reduce(list(scores.values())) - scores[tuple(gold[:length])])
        paths.append([*max(scores, key=scores.get), *[-1] * (4 - length)])
    assert run("train")["loss"].item() == pytest.approx(np.mean(losses), abs=1e-5)
    assert run("predict")["tags"].tolist() == paths


def test_a_heads_prediction_lines_are_strict_json(tmp_path):
    head = palm.head.base_head.Head("predict")
    head.batch_postprocess({"é": np.array([[np.nan, -np.inf, 0.5]])})
    head.epoch_postprocess(output_dir=tmp_path)
    assert (tmp_path / "predict").read_text(encoding="utf-8") == '{"é": [null, null, 0.5]}\n'
