"""The best sequence of tags."""

import numpy as np


def best_path(scores: np.ndarray, between: np.ndarray) -> list[int]:
    """The tags that maximise `scores` [words, tags] plus `between` [from, to] along the way."""
    greedy = scores.argmax(axis=1)
    # Each word's own best tag wins if no step between them could score more: the usual case.
    if len(scores) < 2 or between[greedy[:-1], greedy[1:]].min() >= between.max():
        return greedy.tolist()
    into = np.ascontiguousarray(between.T)
    tags = np.arange(len(into))
    best, origins = scores[0], []
    for word in scores[1:]:
        ways = into + best
        origins.append(ways.argmax(axis=1))
        best = ways[tags, origins[-1]] + word
        best -= best.max()  # Keeps float32 precise over thousands of words.
    path = [int(best.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
