"""The rounds as Markdown tables."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from statistics import median

from benchmarks.training.cases import CASES
from benchmarks.training.worker import Round
from palm.config.machine import processor_name, thread_count

Results = Mapping[str, Mapping[str, Sequence[Round]]]
"""The rounds of each side of each case."""

_MATCHES = {
    ("palm", "padded"): "padded to the longest row",
    ("palm", "grouped"): "grouped by length",
    ("bf16", "padded"): "padded to the longest row; palm alone in bfloat16",
    ("bf16", "autocast"): "grouped by length; both sides in bfloat16",
}
"""A side of palm, and the peer that it is set against."""
_PRECISIONS = {"palm": "float32", "bf16": "bfloat16"}


def report(results: Results) -> str:
    speeds, shares, joint = [], [], []
    for name, sides in results.items():
        title, palm = CASES[name].title, sides["palm"]
        for match in filter(set(sides).issuperset, _MATCHES):
            ours, peer = (sides[side] for side in match)
            memory = f"{ours[-1].peak_megabytes:,.0f} / {peer[-1].peak_megabytes:,.0f}"
            speeds.append([title, _MATCHES[match], *_compare(ours, peer), memory])
        for side in [side for side in _PRECISIONS if side in sides]:
            step = _spread([1000 * r.seconds / CASES[name].steps for r in sides[side]], ",.0f")
            share = _spread([(r.product_seconds or 0) / r.seconds for r in sides[side]], ".0%")
            shares.append([f"{title}, {_PRECISIONS[side]}", step, share])
        if "separate" in sides:
            joint.append([title, *_compare(palm, sides["separate"])])
    tables = [
        _table(
            "Work|Peer's batches|palm, tokens/s|Peer, tokens/s|Ratio|Peak MB, palm / peer", speeds
        ),
        _table("Work|A step of palm, ms|Share in the dense layers' products", shares),
        _table("Work|Two heads in one pass, tokens/s|As separate tasks, tokens/s|Ratio", joint),
    ]
    return "\n\n".join([_setting(), *filter(None, tables)])


def _compare(ours: Sequence[Round], theirs: Sequence[Round]) -> list[str]:
    """Both speeds and their ratio, which is taken between rounds that ran one after the other."""
    one, other = ([r.tokens / r.seconds for r in rounds] for rounds in (ours, theirs))
    ratios = [a / b for a, b in zip(one, other, strict=True)]
    return [_spread(one, ",.0f"), _spread(other, ",.0f"), _spread(ratios, ".2f")]


def _spread(values: Sequence[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def _table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split("|")
    lines = [names, ["---"] * len(names), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _setting() -> str:
    packages = ", ".join(f"{p} {version(p)}" for p in ("paddlepaddle", "torch", "transformers"))
    return (
        f"{thread_count()} threads of {processor_name()}; {packages}. "
        "Medians of the rounds, with the lowest and highest."
    )
