import tracemalloc

import numpy as np

import palm
from palm.datasets.codec import Codec
from tests import tiny


def labeller(folder, labels):
    """A predictor that gives every row the label "0" alone."""
    target = palm.LabelSets(labels=[str(number) for number in range(labels)])
    target.settle()
    reader = tiny.reader(folder, text="text")
    reader.bind({"topics": target})
    logits = np.where(np.arange(labels) == 0, 9, -9).astype(np.float32)

    def run(inputs, heads):
        return {"topics": {"logits": np.tile(logits, (len(inputs["input_ids"]), 1))}}

    return palm.Predictor({"topics": Codec(reader, {"topics": target})}, run)


def test_evaluation_does_not_keep_a_score_for_every_label(tmp_path):
    predictor = labeller(tmp_path, 2000)
    tracemalloc.start()
    try:
        scores = predictor.evaluate({"text": "eat", "label": [str(n % 2)]} for n in range(100))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert scores["topics"]["exact_match"] == 0.5
    assert peak < 100 * 2000 * 10


def test_rows_with_no_label_are_counted_across_chunks(tmp_path, caplog):
    rows = [{"text": "eat"}] * 1100 + [{"text": "eat", "label": ["0"]}]
    assert labeller(tmp_path, 2).evaluate(rows)["topics"]["exact_match"] == 1
    assert "left out of its score: 1,100 (first at row 1)" in caplog.text
