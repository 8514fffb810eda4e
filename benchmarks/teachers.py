"""Two public fine-tuned models become one MiniLM-L6 with two heads, from unlabelled text alone.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.teachers [KEY=VALUE ...]

The arguments override the job. It has no dev rows, so the scored rows choose nothing.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import palm
from benchmarks.ledger import timed
from benchmarks.samples import ENCODER, SETS
from palm.supervision.fine_tuned import OUTPUT, FineTuned
from palm.training.saved_teachers import load_fine_tuned

TEXTS = 3000
HEADS = {
    "sentiment": {
        "type": "classify",
        "teacher": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    },
    "entities": {"type": "tag", "teacher": "dslim/bert-base-NER"},
}
SCORED = {
    "sentiment": SETS["sst2"],
    "entities": replace(SETS["conll04"], scored="conll04/dev.jsonl"),
}
ENTITY_TYPES = {"Peop": "PER", "Loc": "LOC", "Org": "ORG"}
"""CoNLL04's Other is mostly dates and the teacher's MISC is not, so neither is scored."""
TIMED_TEXTS = 100

Found = set[tuple[Any, ...]]
"""Each row's number with its class, or with each of its entities. On classes, F1 is accuracy."""


def found(labels: list[Any]) -> Found:
    """From a class or a list of spans for each row."""
    if isinstance(labels[0], str):
        return {(row, label.lower()) for row, label in enumerate(labels)}
    return {
        (row, kind, span["start"], span["end"])
        for row, spans in enumerate(labels)
        for span in spans
        if (kind := ENTITY_TYPES.get(span["label"], span["label"])) in ENTITY_TYPES.values()
    }


def answered(model: palm.Predictor, head: str, texts: list[str]) -> Found:
    answers = [answer[head] for answer in model.predict(texts)]
    return found([answer.get("spans", answer.get("label")) for answer in answers])


def f1(one: Found, other: Found) -> float:
    return 2 * len(one & other) / (len(one) + len(other))


def megabytes(folder: Path) -> float:
    return (folder / "model.safetensors").stat().st_size / 1e6


def measure(run: Path) -> None:
    student = palm.load(run)
    (codec,) = student.codecs.values()
    rows = {head: public.held_out() for head, public in SCORED.items()}
    mixed = [row["text"] for own in rows.values() for row in own[: TIMED_TEXTS // 2]]
    print("| Head | Teacher | Student | Agreement | Teacher's MB | Teacher's texts/s |")
    for head, keys in HEADS.items():
        saved = FineTuned.open(
            keys["teacher"], codec.targets[head], codec.reader, has_listed_labels=False
        )
        loaded = load_fine_tuned(saved)
        teacher = palm.Predictor(loaded.codecs, loaded.runtime)
        texts, gold = [row["text"] for row in rows[head]], found([r["label"] for r in rows[head]])
        theirs, ours = answered(teacher, OUTPUT, texts), answered(student, head, texts)
        scores = (f"{f1(*pair):.3f}" for pair in ((theirs, gold), (ours, gold), (ours, theirs)))
        speed = len(mixed) / timed(teacher.predict, mixed)[1]
        print(f"| {head} | {' | '.join(scores)} | {megabytes(saved.folder):.0f} | {speed:.0f} |")
    speed = len(mixed) / fmean(timed(student.predict, mixed)[1] for _ in range(3))
    print(f"The student has {megabytes(run / 'model'):.0f} MB, and answers {speed:.0f} texts/s.")


def main() -> None:
    news = SETS["conll04"].sample(TEXTS, 0)
    rows = [*news, *SETS["sst2"].sample(TEXTS - len(news), 0)]
    task = {"unlabelled": [{"text": row["text"]} for row in rows], "heads": HEADS}
    with TemporaryDirectory() as folder:
        job = {"backbone": ENCODER, "output": folder, "tasks": {"texts": task}}
        print(f"The run took {timed(palm.train, job, *sys.argv[1:])[1]:.0f} CPU seconds.")
        measure(Path(folder))


if __name__ == "__main__":
    main()
