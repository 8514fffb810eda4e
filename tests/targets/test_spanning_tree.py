from itertools import product

import numpy as np
import pytest

from palm.targets.trees.spanning_tree import best_tree, tree_fault


def is_tree(heads):
    def reaches_root(word):
        for _ in heads:
            word = heads[word]
        return heads[word] == word

    roots = [word for word, head in enumerate(heads) if word == head]
    return len(roots) == 1 and all(map(reaches_root, range(len(heads))))


@pytest.mark.parametrize("count", range(1, 7))
def test_the_tree_is_the_best_of_all_trees(count):
    trees = np.array([heads for heads in product(range(count), repeat=count) if is_tree(heads)])
    assert len(trees) == count ** (count - 1)  # Cayley's formula.
    draw, words = np.random.default_rng(count), np.arange(count)
    for trial in range(120):
        scores = draw.normal(size=(count, count))
        # Many cycles, many roots, no root, and ties.
        scores = [
            scores + scores.T,
            scores + 3 * np.eye(count),
            scores - 9 * np.eye(count),
            scores.round(),
        ][trial % 4]
        heads = best_tree(scores)
        assert is_tree(heads)
        assert scores[words, heads].sum() == pytest.approx(scores[words, trees].sum(axis=1).max())


def test_a_longer_tree_is_as_good_as_that_of_networkx():
    networkx = pytest.importorskip("networkx")
    scores = np.random.default_rng(0).normal(size=(30, 30))
    scores += scores.T * 0.9
    graph = networkx.DiGraph()
    for word, head in np.ndindex(scores.shape):
        # So costly that only one word takes the root.
        source, cost = ("root", 0) if word == head else (head, 1000)
        graph.add_edge(source, word, weight=scores[word, head] + cost + 100)
    arcs = networkx.maximum_spanning_arborescence(graph).edges
    best = sum(scores[word, word if head == "root" else head] for head, word in arcs)
    assert scores[range(30), best_tree(scores)].sum() == pytest.approx(best)


def test_faults_are_found_in_all_that_is_no_tree():
    for heads in product(range(5), repeat=5):
        assert (tree_fault(np.array(heads)) is None) == is_tree(heads)
