"""Tiny rows with nested spans, relations and trees, and a job that learns them."""

import random

from tests import tiny


def rows(count, seed=0):
    """`fly in new york good`: a trip that holds an act and a city; the verb is the root."""
    draw, made = random.Random(seed), []
    for row in tiny.rows(count, seed):
        words, text = row["tokens"], row["text"]
        verb = words.index("in") - 1
        start, city, end = text.index(words[verb]), text.index(" in ") + 4, text.rindex(" ")
        spans = [[start, city - 4, "act"], [city, end, "city"], [start, end, "trip"]]
        order = draw.sample(range(3), 3)
        last = len(words) - 1
        made.append(
            row
            | {
                "spans": [spans[at] for at in order],
                "links": [{"head": order.index(0), "tail": order.index(1), "label": "where"}],
                "head": [verb + 1] * verb + [0] + [last] * (last - verb - 2) + [verb + 1] * 2,
                "deprel": [
                    *["dep"] * verb,
                    *["root", "case"],
                    *["compound"] * (last - verb - 3),
                    *["obl:loc", "advmod"],
                ],
            }
        )
    return made


def job(folder, **trainer):
    """Task `travel`, with the heads facts, tree and slots."""
    made = tiny.job(folder, **{"steps": 80, "eval_every": 80, "learning_rate": 5e-3, **trainer})
    made["backbone"] |= {"layers": 1, "dropout": 0.0}
    for seed, (split, count) in enumerate({"train": 60, "dev": 21, "test": 19}.items()):
        tiny.write_rows(folder / f"{split}.jsonl", rows(count, seed))
    del made["tasks"]["reviews"]
    made["tasks"]["travel"]["heads"] = {
        "facts": {"type": "extract", "label": "spans", "relations": "links", "dropout": 0.0},
        "tree": {"type": "parse", "dropout": 0.0},
        "slots": {"type": "tag", "label": "slots", "dropout": 0.0},
    }
    return made
