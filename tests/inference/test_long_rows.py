import palm
from palm.inference import passes
from tests import structures


def test_a_row_too_long_to_hold_is_run_in_blocks_with_the_same_answer(tmp_path, monkeypatch):
    palm.train(structures.job(tmp_path, steps=40, eval_every=40))
    model = palm.load(tmp_path / "run")
    text = " ".join(row["text"] for row in structures.rows(120))

    def answer():
        short, long = model.predict(["fly in oslo good", text])
        spans = [(span["label"], span["start"], span["end"]) for span in long["facts"]["spans"]]
        return short["slots"]["tags"], long["slots"]["tags"], long["tree"]["heads"], spans

    whole, sizes, runtime = answer(), [], model.runtime
    monkeypatch.setattr(passes, "_MOST_VALUES_HELD", 0)
    monkeypatch.setattr(passes, "_WINDOWS_IN_BLOCK", 2)
    model.runtime = lambda ids, heads: sizes.append(len(ids["input_ids"])) or runtime(ids, heads)
    assert answer() == whole and whole[-1]
    assert max(sizes) == 2 and len(sizes) > 6
