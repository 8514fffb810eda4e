"""How work is cut into parts. The loops and their callers must agree on it."""

LANES = 16
ROWS_PER_PART = 32
COLUMNS_PER_PART = 128
FLOATS_PER_PART = 1 << 15


def parts(count: int, per_part: int) -> int:
    return -(-count // per_part)


def attention_room(longest: int, head_size: int) -> int:
    """The scratch floats of one thread in attention's backward pass, which needs the most."""
    long, wide = parts(longest, LANES) * LANES, parts(head_size, LANES) * LANES
    return 4 * long * wide + 2 * long * LANES + 3 * wide * LANES
