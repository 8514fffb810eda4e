"""What a trivial rule scores on each head of a job: `python -m benchmarks.baselines JOB...`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

from palm.attrs import IGNORE
from palm.data.example import Example
from palm.datasets.codec import Codec
from palm.datasets.scoring import Annotated
from palm.job.data import read_data
from palm.job.reading import read_job
from palm.targets import Answers, Classes, LabelSets, MaskedTokens, Tags, Target, Values
from palm.targets.schemes import read_entities

Rule = Callable[[Example], dict[str, Any]]


def rule_for(target: Target, examples: list[Example], golds: list[Any]) -> tuple[str, Rule]:
    if isinstance(target, Classes):
        label = target.counts.most_common(1)[0][0]
        return "the commonest label", lambda _: {"label": label}
    if isinstance(target, LabelSets):
        label = target.counts.most_common(1)[0][0]
        return "the commonest label", lambda _: {"labels": [label]}
    if isinstance(target, Values):
        return "the share of words in common", _overlap
    if isinstance(target, Tags):
        return "each word's commonest tag", _lexicon(target, examples, golds)
    if isinstance(target, Answers) and target.unanswerable:
        return "never answering", lambda _: {"text": ""}
    return "the passage's first three words", lambda e: {"text": " ".join(e.text.split()[:3])}


def commonest_token(examples: list[Example], held_out: list[Example]) -> float:
    def hidden(rows: list[Example]) -> list[int]:
        return [i for e in rows for w in e.windows for i in w.extra["hidden_ids"] if i != IGNORE]

    token = Counter(hidden(examples)).most_common(1)[0][0]
    return fmean(wanted == token for wanted in hidden(held_out))


def _overlap(example: Example) -> dict[str, Any]:
    first, second = (set(example.row[key].lower().split()) for key in ("text_a", "text_b"))
    return {"value": len(first & second) / len(first | second)}


def _lexicon(target: Tags, examples: list[Example], golds: list[Any]) -> Rule:
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for example, gold in zip(examples, golds, strict=True):
        for word, tag in zip(example.words, gold.tags, strict=True):
            seen[word][tag] += 1

    def rule(example: Example) -> dict[str, Any]:
        tags = [seen.get(word, target.counts).most_common(1)[0][0] for word in example.words]
        offsets = example.word_offsets
        spans = [
            {"label": label, "start": offsets[start][0], "end": offsets[end - 1][1]}
            for label, start, end in read_entities(tags)
        ]
        return {"tags": tags, "spans": spans}

    return rule


def main() -> None:
    for path in sys.argv[1:]:
        for corpus in read_data(read_job(path)).values():
            train = Annotated.read(corpus.rows("train"), Codec(corpus.reader, corpus.targets))
            for split, held_out in corpus.held_out.items():
                for head, target in corpus.targets.items():
                    if isinstance(target, MaskedTokens):
                        name = "the commonest token"
                        score = commonest_token(train.examples, held_out.examples)
                    else:
                        name, rule = rule_for(target, train.examples, train.golds[head])
                        answers = [rule(example) for example in held_out.examples]
                        score = target.score(held_out.golds[head], answers)[target.metric]
                    print(f"{path} {split} {head}: {target.metric} {score:.3f} by {name}")


if __name__ == "__main__":
    main()
