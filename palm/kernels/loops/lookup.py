"""Moving rows by index: embeddings, padding and pooling. Each kernel is the other's backward."""

from typing import Annotated, TypeAlias

from palm.kernels.loops.declare import Flat, Floats, Integers, Rows, kernel, rows_of
from palm.kernels.loops.lanes import LANES, lanes, load, store
from palm.kernels.sizes import COLUMNS_PER_PART, FLOATS_PER_PART

Table: TypeAlias = Annotated[Floats, "float32[entries, width]"]
Ids: TypeAlias = Annotated[Integers, "int64[rows] < entries"]


@kernel
def gather(part: int, table: Table, ids: Ids, output: Rows, add: int) -> None:
    """output = table[ids], or += with `add`."""
    first, end = rows_of(part, len(ids))
    for row in range(first, end):
        entry = ids[row]
        for column in range(0, table.shape[1], LANES):
            before = load(output, (row, column)) if add else lanes(0.0)
            store(output, (row, column), before + load(table, (entry, column)))


@kernel
def scatter(part: int, source: Rows, ids: Ids, table: Table) -> None:
    """table[ids] += source. Ids repeat, so the parts are columns."""
    first = part * COLUMNS_PER_PART
    for row in range(len(ids)):
        entry = ids[row]
        for column in range(first, min(first + COLUMNS_PER_PART, table.shape[1]), LANES):
            added = load(table, (entry, column)) + load(source, (row, column))
            store(table, (entry, column), added)


@kernel
def clear(part: int, output: Flat) -> None:
    first = part * FLOATS_PER_PART
    for index in range(first, min(first + FLOATS_PER_PART, len(output)), LANES):
        store(output, index, lanes(0.0))
