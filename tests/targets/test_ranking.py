import numpy as np
import pytest

from palm.targets import Classes, LabelSets, Matches, Values
from palm.targets.protocols import Ranks, offers


@pytest.mark.parametrize("kind", [Classes, Matches, LabelSets])
def test_labels_are_ranked_best_first(kind):
    ranked = kind(labels=["a", "b", "c"]).rank([{"logits": np.log([0.2, 0.7, 0.1])}], None)
    scores = [0.7 / 1.7, 0.2 / 1.2, 0.1 / 1.1] if kind is LabelSets else [0.7, 0.2, 0.1]
    assert [one["label"] for one in ranked] == ["b", "a", "c"]
    assert [one["score"] for one in ranked] == pytest.approx(scores)


def test_a_number_has_no_ranking():
    assert not offers(Values(), Ranks) and offers(LabelSets(), Ranks)


def test_scoring_keeps_little_of_an_answer_with_many_labels():
    target = LabelSets(labels=list(range(5000)))
    answer = target.decode([{"logits": np.linspace(-5000, 2, 5000)}], None)
    kept, golds = target.for_scoring(answer), [frozenset({"4999", "7"})]
    assert len(kept["scores"]) < 50
    assert target.score(golds, [kept]) == target.score(golds, [answer])
