"""Running a graph beside the model that it came from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from palm.attrs import TEXT_INPUTS, Arrays
from palm.data.example import Window
from palm.errors import PalmError
from palm.export.contents import Contents
from palm.inference.passes import Runtime, of_window
from palm.model.finite import check_outputs, check_weights
from palm.readers.reader import Reader

TOLERANCE = 1e-4
# Whole numbers are ranks and choices, which the least rounding can swap where scores tie.
_MOST_TIES = 0.01

# The tokens of text in each row of each batch. None is as many as the reader allows.
_BATCHES = ((6,), (1, 19, 8), (3, None), (11, 2, 5, 14, 7, 1, 9))


def check_finite(contents: Contents) -> None:
    """Of the model itself: a graph can be a faithful copy of a useless one."""
    check_weights(contents.model)
    for codec in contents.codecs.values():
        check_outputs(contents.model, next(probes(codec.reader)), tuple(codec.targets))


def verify(contents: Contents, runtime: Runtime) -> float:
    """The largest difference in any output, relative to the model's value where that is over 1."""
    largest = 0.0
    for what, (expected, given) in _outputs(contents, runtime).items():
        differs = expected != given
        if expected.dtype.kind != "f":
            if differs.mean() > _MOST_TIES:
                raise _refusal(f"{what} differs in {differs.mean():.0%} of its values")
            continue
        ours, theirs = expected[differs], given[differs]
        with np.errstate(invalid="ignore"):
            gap = float((np.abs(ours - theirs) / np.maximum(1, np.abs(ours))).max(initial=0))
        if not gap <= TOLERANCE:
            raise _refusal(f"{what} is off by {gap:.2g}, where {TOLERANCE:g} is allowed")
        largest = max(largest, gap)
    return largest


def check_runs(contents: Contents, runtime: Runtime) -> None:
    """What can be demanded of int8, whose rounding moves every output: shapes, and numbers."""
    for what, (expected, given) in _outputs(contents, runtime).items():
        if not np.array_equal(np.isfinite(expected), np.isfinite(given)):
            raise _refusal(f"{what} is not finite")


def _outputs(contents: Contents, runtime: Runtime) -> dict[str, np.ndarray]:
    """For each output, the model's values above the graph's: of all probes, without padding."""
    found: dict[str, list[np.ndarray]] = defaultdict(list)
    for codec in contents.codecs.values():
        heads = tuple(codec.targets)
        for batch in probes(codec.reader):
            size = "a batch of {} by {} tokens".format(*batch["input_ids"].shape)
            expected = contents.model.predict(batch, heads)
            try:
                given = runtime(batch, heads)
            except Exception as error:  # Engines raise their own kinds.
                raise _refusal(f"it fails on {size} ({str(error).strip()})") from error
            for head, target in codec.targets.items():
                for key, attr in target.output_attrs.items():
                    what = f"the output {key!r} of head {head!r}"
                    pair = expected[head][key], given[head][key]
                    if pair[0].shape != pair[1].shape:
                        raise _refusal(f"{what} has the shape {pair[1].shape} for {size}")
                    for row, length in enumerate(batch["attention_mask"].sum(1)):
                        own = [np.ravel(of_window(array, attr, row, length)) for array in pair]
                        found[what].append(np.stack(own))
    return {what: np.concatenate(parts, axis=1) for what, parts in found.items()}


def probes(reader: Reader) -> Iterator[Arrays]:
    """Padded batches of random tokens, from one row to several and up to the longest window."""
    draw, tokenizer = np.random.default_rng(0), reader.tokenizer
    extras = [name for name in reader.outputs if name not in TEXT_INPUTS]

    def window(count: int | None) -> Window:
        paired = reader.joined_pair is not None
        template = tokenizer.pair if paired else tokenizer.single
        room = reader.max_length - template.size
        ids = draw.integers(tokenizer.vocab_size, size=min(count or room, room)).tolist()
        if tokenizer.mask_id is not None:
            ids[::5] = [tokenizer.mask_id] * len(ids[::5])
        half = len(ids) // 2
        made = template.fill(ids[:half], ids[half:]) if paired else template.fill(ids)
        # Nothing is known of what further inputs mean, but any table has the rows 0 and 1.
        made.extra = {name: draw.integers(2, size=len(made.ids)).tolist() for name in extras}
        return made

    for counts in _BATCHES:
        yield reader.pad([window(count) for count in counts])


def _refusal(why: str) -> PalmError:
    return PalmError(
        f"The exported graph does not match the model, so nothing was written: {why}. Usually a "
        "forward is random in evaluation, or computes with a shape as if it were a fixed number."
    )
