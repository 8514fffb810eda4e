"""The measurements, each as a Markdown table."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, product
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import palm
from benchmarks.inference import peer
from benchmarks.inference.load import latencies, serving
from benchmarks.inference.products import product_share
from benchmarks.inference.sides import (
    BATCH_SIZE,
    Side,
    batched,
    bundles,
    by_length,
    elsewhere,
    side_by_side,
)
from palm.inference.manifest import Manifest

HEAD, TASK = "sentiment", "sst2"
ROUNDS = 5
SENTENCE_ROUNDS, SENTENCES = 21, 25
LOAD_SECONDS = 2
_PYTORCH, _PLAIN_INT8 = "transformers on PyTorch", "Its plain export, int8"

Maker = Callable[[], peer.Classifier]
Batches = Sequence[Sequence[str]]


@dataclass
class Setting:
    model: Path
    texts: list[str]
    others: list[str]
    """Further sentences, so that none that is timed alone has been seen before."""
    scratch: Path

    def bundle(self, kind: str, heads: Sequence[str] = ()) -> Path:
        out = self.scratch / "-".join([kind, *heads])
        if not out.exists():
            format, int8 = ("paddle" if kind == "Paddle Inference" else "onnx"), "int8" in kind
            palm.export_model(
                self.model, out, format=format, int8=int8, heads=heads or None, dev={}
            )
        return out

    @cached_property
    def peers(self) -> dict[str, Maker]:
        files = {kind: self.scratch / f"peer-{kind}.onnx" for kind in ("float32", "int8")}
        elsewhere(peer.export, self.model, HEAD, *files.values())
        return {_PYTORCH: partial(peer.on_pytorch, self.model, HEAD)} | {
            f"Its plain export, {kind}": partial(peer.on_onnx_runtime, self.model, HEAD, file)
            for kind, file in files.items()
        }

    @cached_property
    def own(self) -> dict[str, Maker]:
        """With the one head that the peers have."""
        return {
            f"palm, {kind}": partial(bundles, self.bundle(kind, [HEAD]), head=HEAD, task=TASK)
            for kind in ("Paddle Inference", "ONNX float32", "ONNX int8")
        }

    @property
    def lone_sentences(self) -> list[Batches]:
        """Those of a warm-up, and of each round."""
        rounds = batched(self.others, SENTENCES)[: 1 + SENTENCE_ROUNDS]
        return [batched(texts, 1) for texts in rounds]


def sentence(setting: Setting) -> str:
    sides = setting.peers | setting.own
    seconds, _ = _race({name: (make, setting.lone_sentences) for name, make in sides.items()})
    rows = [
        [name, _ms(ours), *(_ratio(seconds[other], ours) for other in (_PYTORCH, _PLAIN_INT8))]
        for name, ours in seconds.items()
    ]
    return _table("Side|One sentence, ms|Times PyTorch|Times the plain int8", rows)


def file(setting: Setting) -> str:
    texts, ordered = setting.texts, by_length(setting.texts, setting.model)
    work: dict[str, tuple[Maker, Batches]] = {}
    for name, make in setting.peers.items():
        work[name] = make, batched(ordered, BATCH_SIZE)
        work[f"{name}, side by side"] = partial(side_by_side, make), [ordered]
    work |= {name: (make, [texts]) for name, make in setting.own.items()}
    warm_up = [setting.others[: 8 * BATCH_SIZE]]
    seconds, labels = _race(
        {
            name: (make, [warm_up if name in setting.own else [ordered[-64:]], *[batches] * ROUNDS])
            for name, (make, batches) in work.items()
        }
    )
    rows = []
    for name, ours in seconds.items():
        same = sum(labels[name][text] == labels[_PYTORCH][text] for text in texts) / len(texts)
        rate = len(texts) / median(ours)
        rows.append([name, f"{rate:,.0f}", _ratio(seconds[_PYTORCH], ours), f"{same:.1%}"])
    return _table("Side|The file, sentences/s|Times PyTorch|Labels as PyTorch's", rows)


def sharing(setting: Setting) -> str:
    heads, texts = list(Manifest.open(setting.model).heads()), setting.texts[:320]
    folders = {
        f"{len(heads)} bundles of one head": [setting.bundle("ONNX int8", [h]) for h in heads],
        f"One bundle of {len(heads)} heads": [setting.bundle("ONNX int8")],
    }
    sides = {name: partial(bundles, *f, head=HEAD, task=None) for name, f in folders.items()}
    alone, _ = _race({name: (make, setting.lone_sentences[:8]) for name, make in sides.items()})
    many, _ = _race({name: (make, [[texts]] * (1 + ROUNDS)) for name, make in sides.items()})
    apart, rows = next(iter(sides)), []
    for name in sides:
        size = sum(file.stat().st_size for folder in folders[name] for file in folder.iterdir())
        one = [_ms(alone[name]), _ratio(alone[apart], alone[name])]
        batches = [f"{len(texts) / median(many[name]):,.0f}", _ratio(many[apart], many[name])]
        rows.append([name, *one, *batches, f"{size / 1e6:.0f}"])
    return _table("ONNX int8|One sentence, ms|Times|In batches, sentences/s|Times|MB", rows)


def server(setting: Setting) -> str:
    """Each rate is set against that at which the same bundle has just answered a file."""
    figures: dict[tuple[str, int], list[list[float]]] = {}
    kinds, texts = ("ONNX float32", "ONNX int8"), setting.texts
    with ExitStack() as stack:
        ports = {kind: stack.enter_context(serving(setting.bundle(kind))) for kind in kinds}
        offline = {kind: palm.load(setting.bundle(kind)) for kind in kinds}
        for kind in kinds:
            offline[kind].predict(texts[:320])
            asyncio.run(latencies(ports[kind], texts, 32, 0.5))
        for _, kind in product(range(ROUNDS), kinds):
            started = time.perf_counter()
            of_file = len(offline[kind].predict(texts)) / (time.perf_counter() - started)
            for clients in (1, 32):
                started = time.perf_counter()
                taken = asyncio.run(latencies(ports[kind], texts, clients, LOAD_SECONDS))
                rate, cuts = len(taken) / (time.perf_counter() - started), quantiles(taken, n=100)
                found = [rate, rate / of_file, 1000 * cuts[49], 1000 * cuts[98]]
                figures.setdefault((kind, clients), []).append(found)
    rows, shares = [], {kind: product_share(setting.bundle(kind), texts[:128]) for kind in kinds}
    for (kind, clients), rounds in figures.items():
        rate, share, middle, slow = map(median, zip(*rounds, strict=True))
        cells = f"{rate:,.0f}", f"{share:.2f}", f"{middle:.1f}", f"{slow:.1f}"
        rows.append([kind, str(clients), *cells, f"{shares[kind]:.0%}"])
    return _table("Bundle|Clients|Requests/s|Of a file's|p50, ms|p99, ms|Graph in products", rows)


def int8_scores(reports: Mapping[str, Any]) -> str:
    styles = {"model": ".2f", "bundle": ".2f", "change": "+.2f"}
    rows = [
        [run, head, metric, *(f"{100 * s[key]:{style}}" for key, style in styles.items())]
        for run, report in reports.items()
        for head, metrics in report["scores"].items()
        for metric, s in metrics.items()
        if metric in ("accuracy", "f1")
    ]
    return _table("Run|Head|Dev metric|float32|int8|Change, points", rows)


def _race(
    sides: Mapping[str, tuple[Maker, Sequence[Batches]]],
) -> tuple[dict[str, list[float]], dict[str, dict[str, str]]]:
    """Each side's seconds in each round but the first, which warms it up, and its labels."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    labels: dict[str, dict[str, str]] = {name: {} for name in sides}
    with ExitStack() as stack:
        running = {name: stack.enter_context(Side(make)) for name, (make, _) in sides.items()}
        for number, work in enumerate(zip(*(rounds for _, rounds in sides.values()), strict=True)):
            turns = list(zip(sides, work, strict=True))
            for name, batches in turns[::-1] if number % 2 else turns:
                timing = running[name].time(batches)
                seconds[name].append(timing.seconds)
                labels[name].update(zip(chain(*batches), timing.labels, strict=True))
    return {name: taken[1:] for name, taken in seconds.items()}, labels


def _ms(rounds: Sequence[float]) -> str:
    return f"{1000 * median(rounds) / SENTENCES:.2f}"


def _ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split("|")
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [names, ["---"] * len(names), *rows])
