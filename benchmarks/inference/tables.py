"""The four measurements, each as a Markdown table."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks.inference import peer
from benchmarks.inference.load import latencies, serving
from benchmarks.inference.sides import BATCH_SIZE, Side, batched, bundles, by_length, elsewhere

HEAD, TASK = "sentiment", "sst2"
ROUNDS = 3
SINGLES = 150
LOAD_SECONDS = 4
_PYTORCH = "transformers on PyTorch"

Work = Mapping[str, Sequence[Sequence[str]]]
"""The batches of each kind of work."""


@dataclass
class Setting:
    model: Path
    texts: list[str]
    scratch: Path
    bundles: dict[str, Path]


def speed(setting: Setting) -> str:
    model, texts = setting.model, setting.texts
    plain = {kind: setting.scratch / f"peer-{kind}.onnx" for kind in ("float32", "int8")}
    elsewhere(peer.export, model, HEAD, *plain.values())
    single = {"single": batched(texts[:SINGLES], 1)}
    in_order = {"file": batched(texts, BATCH_SIZE)}
    sorted_ = {"sorted": batched(by_length(texts, model), BATCH_SIZE)}
    sides: dict[str, tuple[Any, Work]] = {
        _PYTORCH: (partial(peer.on_pytorch, model, HEAD), single | in_order | sorted_)
    }
    for kind, file in plain.items():
        make = partial(peer.on_onnx_runtime, model, HEAD, file)
        sides[f"The same, exported to ONNX Runtime, {kind}"] = make, single | sorted_
    for kind, folder in setting.bundles.items():
        own = partial(bundles, folder, head=HEAD, task=TASK)
        sides[f"palm, {kind}"] = own, {**single, "sorted": [texts]}
    seconds, labels = _race(sides)

    theirs, rows = seconds[_PYTORCH], []
    for name, ours in seconds.items():
        same = sum(label == labels[_PYTORCH][text] for text, label in labels[name].items())
        rows.append(
            [
                name,
                f"{1000 * median(ours['single']) / SINGLES:.2f}",
                _ratio(theirs["single"], ours["single"]),
                f"{len(texts) / median(ours['sorted']):,.0f}",
                _ratio(theirs["file"], ours["sorted"]),
                _ratio(theirs["sorted"], ours["sorted"]),
                f"{same / len(labels[name]):.1%}",
            ]
        )
    header = "Side|One sentence, ms|Times the peer|The file, sentences/s|Times the peer in file "
    return _table(header + "order|Times the peer sorted|Same label as the peer", rows)


def sharing(setting: Setting, apart: Sequence[Path]) -> str:
    work: Work = {"single": batched(setting.texts[:SINGLES], 1), "file": [setting.texts[:320]]}
    folders = {
        f"{len(apart)} bundles of one head": apart,
        f"One bundle of {len(apart)} heads": [setting.bundles["ONNX int8"]],
    }
    seconds, _ = _race(
        {name: (partial(bundles, *f, head=HEAD, task=None), work) for name, f in folders.items()}
    )
    theirs, rows = next(iter(seconds.values())), []
    for name, ours in seconds.items():
        size = sum(file.stat().st_size for folder in folders[name] for file in folder.iterdir())
        rows.append(
            [
                name,
                f"{1000 * median(ours['single']) / SINGLES:.2f}",
                _ratio(theirs["single"], ours["single"]),
                f"{len(work['file'][0]) / median(ours['file']):,.0f}",
                _ratio(theirs["file"], ours["file"]),
                f"{size / 1e6:.0f}",
            ]
        )
    return _table("ONNX int8|One sentence, ms|Times|In batches, sentences/s|Times|MB", rows)


def server(setting: Setting) -> str:
    rows = []
    for kind in ("ONNX float32", "ONNX int8"):
        with serving(setting.bundles[kind]) as port:
            asyncio.run(latencies(port, setting.texts, 32, 0.5))
            for clients in (1, 32):
                started = time.perf_counter()
                taken = asyncio.run(latencies(port, setting.texts, clients, LOAD_SECONDS))
                rate, cuts = len(taken) / (time.perf_counter() - started), quantiles(taken, n=100)
                times = [f"{1000 * cuts[percent - 1]:.1f}" for percent in (50, 99)]
                rows.append([kind, str(clients), f"{rate:,.0f}", *times])
    return _table("Bundle|Clients|Requests/s|p50, ms|p99, ms", rows)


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
    sides: Mapping[str, tuple[Callable[[], peer.Classifier], Work]],
) -> tuple[dict[str, dict[str, list[float]]], dict[str, dict[str, str]]]:
    """Each side's seconds for each work in each round, and its label for each text."""
    seconds: dict[str, dict[str, list[float]]] = {name: {} for name in sides}
    labels: dict[str, dict[str, str]] = {name: {} for name in sides}
    with ExitStack() as stack:
        running = {name: stack.enter_context(Side(make)) for name, (make, _) in sides.items()}
        for name, (_, work) in sides.items():
            running[name].time([batches[-1][:BATCH_SIZE] for batches in work.values()])
        for _ in range(ROUNDS):
            for kind in ("single", "file", "sorted"):
                for name in [name for name, (_, work) in sides.items() if kind in work]:
                    batches = sides[name][1][kind]
                    timing = running[name].time(batches)
                    seconds[name].setdefault(kind, []).append(timing.seconds)
                    texts = [text for batch in batches for text in batch]
                    labels[name].update(zip(texts, timing.labels, strict=True))
    return seconds, labels


def _ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    return f"{median(a / b for a, b in zip(theirs, ours, strict=True)):.2f}"


def _table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split("|")
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [names, ["---"] * len(names), *rows])
