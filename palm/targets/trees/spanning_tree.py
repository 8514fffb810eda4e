"""The best tree with one root, by the algorithm of Chu, Liu and Edmonds.

SciPy's spanning trees are undirected, and NetworkX's directed ones are far too slow to serve.
"""

import numpy as np


def best_tree(scores: np.ndarray) -> np.ndarray:
    """Each word's head, for finite scores [dependent, head]. The root is its own head.

    Cycles are merged until one node is left, and only that may take the root, so there is one.
    """
    heads = scores.argmax(axis=1)
    if not tree_fault(heads):
        return heads
    count = len(scores)
    # For each node, which may stand for many words: its best arc from each word, and to which.
    arcs, as_root = scores.astype(np.float64), scores.diagonal().astype(np.float64)
    np.fill_diagonal(arcs, -np.inf)
    entries = [np.full(count, word) for word in range(count)]
    offers, roots = list(arcs), list(zip(as_root.tolist(), range(count), strict=True))
    node_of, parents = np.arange(count), dict[int, int]()
    chosen: dict[int, tuple[int, int]] = {}
    path = [0]
    while (node_of != path[-1]).any():
        head = int(offers[node := path[-1]].argmax())
        chosen[node] = int(entries[node][head]), head
        if (source := int(node_of[head])) not in path:
            path.append(source)
            continue
        cycle, merged = path[path.index(source) :], len(offers)
        path[path.index(source) :] = [merged]
        parents |= dict.fromkeys(cycle, merged)
        node_of[np.isin(node_of, cycle)] = merged
        # To enter the cycle at a member is to give up that member's arc.
        costs = {one: offers[one][chosen[one][1]] for one in cycle}
        gains = np.array([offers[one] - costs[one] for one in cycle])
        offers.append(np.where(node_of == merged, -np.inf, gains.max(axis=0)))
        entries.append(
            np.array([entries[one] for one in cycle])[gains.argmax(axis=0), range(count)]
        )
        roots.append(max((roots[one][0] - costs[one], roots[one][1]) for one in cycle))
    chosen[path[-1]] = (roots[path[-1]][1],) * 2
    entered = set[int]()
    for node in sorted(chosen.keys(), reverse=True):
        if node not in entered:
            word, heads[chosen[node][0]] = chosen[node]
            while word != node:
                entered.add(word)
                word = parents[word]
    return heads


def tree_fault(heads: np.ndarray) -> str | None:
    """Why these heads, where a root is its own, are no tree with one root."""
    if (roots := int((heads == np.arange(len(heads))).sum())) != 1:
        return "several roots" if roots else "no root"
    above = heads
    for _ in range(len(heads).bit_length()):
        above = above[above]
    return None if (above == above[0]).all() and heads[above[0]] == above[0] else "a cycle"
