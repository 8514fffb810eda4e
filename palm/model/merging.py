"""Several fine-tuned copies of one encoder, merged into one."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from palm.model.model import Model
from palm.model.state import assign
from palm.runtime import paddle

_NEGLIGIBLE = 1e-10
"""An eigenvalue under this share of the largest is rounding error."""


@paddle.no_grad()
def merge_encoders(model: Model, private_layers: Mapping[str, int]) -> None:
    """Every task has a whole encoder of its own, and is left with so many `private_layers`.

    The backbone, still as it began, gets the changes of all the tasks that will read it.
    """
    changed = {task: dict(model.private[task].named_parameters()) for task in private_layers}
    for task, count in private_layers.items():
        model.branch(task, model.heads_of(task), count)
        for name, _ in model.private[task].named_parameters() if count else ():
            del changed[task][name]
    for name, start in model.backbone.named_parameters():
        if changes := [(own[name] - start).numpy() for own in changed.values() if name in own]:
            is_dense = name.startswith("layers.") and start.ndim == 2
            merged = merge_singular_vectors(changes) if is_dense else _add(changes)
            assign(start, start.numpy() + merged.astype(changes[0].dtype))


def _add(changes: Sequence[np.ndarray]) -> np.ndarray:
    """Task arithmetic. Dividing by the root keeps the size of changes that are unrelated."""
    return sum(changes[1:], changes[0]) / math.sqrt(len(changes))


def merge_singular_vectors(changes: Sequence[np.ndarray]) -> np.ndarray:
    """TSV-Merge (Gargiulo et al., 2025).

    Each task keeps its strongest directions, as many as its share of the matrix's rank. Those of
    all tasks are then made orthogonal, so that what one task writes does not reach another.
    """
    if changes[0].shape[0] > changes[0].shape[1]:
        return merge_singular_vectors([change.T for change in changes]).T
    rank = max(changes[0].shape[0] // len(changes), 1)
    triplets = [_strongest(change.astype(np.float64), rank) for change in changes]
    left, values, right = (np.concatenate(each, axis=-1) for each in zip(*triplets, strict=True))
    return (_orthogonal(left) * values) @ _orthogonal(right).T


def _strongest(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A truncated SVD of a wide matrix, by way of its much smaller Gram matrix."""
    values, left = _roots(matrix @ matrix.T)
    values, left = values[-rank:], left[:, -rank:]
    return left, values, matrix.T @ left / values


def _orthogonal(columns: np.ndarray) -> np.ndarray:
    """The nearest orthogonal columns."""
    values, vectors = _roots(columns.T @ columns)
    return columns @ ((vectors / values) @ vectors.T)


def _roots(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The square roots of the eigenvalues that are not zero, rising, and their eigenvectors."""
    squares, vectors = np.linalg.eigh(gram)
    kept = squares > _NEGLIGIBLE * squares.max(initial=0)
    return np.sqrt(squares[kept]), vectors[:, kept]


def trim_to(model: Model, state: Collection[str]) -> None:
    """Drop the private layers that some saved weights lack, as they are from after a merge."""
    for task in list(model.private):
        scope = f"private.{task}.layers."
        layers = {name[len(scope) :].partition(".")[0] for name in state if name.startswith(scope)}
        model.branch(task, model.heads_of(task), min(len(layers), model.private_count(task)))
