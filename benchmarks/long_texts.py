"""Long texts, read whole or cut: one sentence planted in an article, and long reviews.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.long_texts [--cases NAME ...] [--draws N]

Results are kept in runs/long_texts.
"""

import argparse
import json
import os
import random
import re
from collections.abc import Callable
from functools import partial
from itertools import cycle, product
from pathlib import Path

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, PublicSet, Rows

TINY = "google/bert_uncased_L-2_H-128_A-2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
INTENTS = [
    ("freeze_account", "book_flight"),
    ("pay_bill", "restaurant_reservation"),
    ("lost_luggage", "oil_change_when"),
]
"""Two of CLINC150's for each draw."""
_CLINC = PublicSet("classify", "clinc150/train.tsv", "clinc150/test.tsv", "text", scored_rows=4500)
_REVIEWS = PublicSet("classify", "chnsenticorp/train.tsv", "chnsenticorp/dev.tsv", "text_a")
_WORDS, _ROWS, _SCORED_ROWS = 900, 120, 100
_LONG_REVIEW = 200
"""Characters, each of which is about a token."""

Case = tuple[str, Rows, Rows]
"""The encoder, the training rows and the scored ones."""


def planted(requests: Rows, articles: list[list[str]], count: int, draw: int) -> Rows:
    """Each row is a stretch of an article, with one request between any two of its sentences."""
    chance, rows = random.Random(draw), []
    for request, _ in zip(cycle(requests), range(count)):
        article, sentences, words = chance.choice(articles), list[str](), 0
        first = chance.randrange(len(article))
        while words < _WORDS:
            sentences.append(article[(first + len(sentences)) % len(article)])
            words += len(sentences[-1].split())
        sentences.insert(chance.randrange(len(sentences) + 1), request["text"] + ".")
        rows.append({"text": " ".join(sentences), "label": request["label"]})
    return rows


def requests(draw: int, *, encoder: str, short: bool) -> Case:
    """No request and no article is on both sides."""
    squad = Path(os.environ.get("PALM_DATA", ROOT / "data"), "squad/dev.json")
    articles = [
        [one for part in article["paragraphs"] for one in re.split(r"(?<=\.) ", part["context"])]
        for article in json.loads(squad.read_text(encoding="utf-8"))["data"]
    ]
    sides = _CLINC.sample(15_000, draw), _CLINC.held_out()
    train, scored = ([r for r in rows if r["label"] in INTENTS[draw % 3]] for rows in sides)
    train = train[:_ROWS] if short else planted(train, articles[::2], _ROWS, draw)
    return encoder, train, planted(scored, articles[1::2], _SCORED_ROWS, draw)


def reviews(draw: int, *, short: bool) -> Case:
    def is_long(row: dict[str, str]) -> bool:
        return len(row["text"]) > _LONG_REVIEW

    rows = _REVIEWS.sample(10_000, draw)
    train = [row for row in rows if (len(row["text"]) < 40 if short else is_long(row))]
    return MULTILINGUAL, train[:100], list(filter(is_long, _REVIEWS.held_out()))


CASES: dict[str, Callable[[int], Case]] = {
    "planted": partial(requests, encoder=TINY, short=False),
    "planted-from-short": partial(requests, encoder=ENCODER, short=True),
    "reviews": partial(reviews, short=False),
    "reviews-from-short": partial(reviews, short=True),
}


def measure(case: str, draw: int, truncate: bool, folder: Path) -> Result:
    encoder, train, scored = CASES[case](draw)
    task = {"train": train, "reader": {"truncate": truncate}, "heads": {"it": {"type": "classify"}}}
    # The multilingual encoder would take many minutes for its default number of epochs.
    trainer = {"seed": draw} | ({"epochs": 2} if encoder == MULTILINGUAL else {})
    job = {"backbone": encoder, "output": folder / "run", "trainer": trainer}
    _, seconds = timed(palm.train, job | {"tasks": {"it": task}})
    accuracy = palm.load(folder / "run").evaluate(scored)["it"]["accuracy"]
    return {"accuracy": accuracy, "rows": len(scored), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--draws", type=int, default=3)
    arguments, ledger = parser.parse_args(), Ledger(ROOT / "runs" / "long_texts")
    for case, draw, side in product(arguments.cases, range(arguments.draws), ("cut", "whole")):
        ledger.fill(f"{case}-{side}-{draw}", partial(measure, case, draw, side == "cut"))


if __name__ == "__main__":
    main()
