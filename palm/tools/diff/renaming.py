"""The old model's labels under the names that the new one has for them."""

from collections.abc import Mapping
from copy import copy

from palm.errors import PalmError, suggest
from palm.inference.predictor import Predictor
from palm.targets import Target
from palm.targets.renaming import Renaming
from palm.targets.schemes import parse_tag
from palm.targets.target import Prediction
from palm.targets.vocabulary import Vocabulary

Names = Mapping[str, str | None]
"""The new name of each label, or None if it was dropped."""


def find_names(
    old: Predictor, new: Predictor, heads: list[str], given: Mapping[str, str | Names | None]
) -> dict[str, Names]:
    """By head: what the models record, and what is `given` for one head or for any."""
    before, after = (
        {head: _labels(target) for head, target in _targets(one).items()} for one in (old, new)
    )
    names = {head: _between(_recorded(old, head), _recorded(new, head)) for head in heads}
    for key, value in given.items():
        if isinstance(value, Mapping) and key not in heads:
            raise PalmError(f"--rename: no head {key!r} is compared. {suggest(key, heads)}")
        among, pairs = ([key], value) if isinstance(value, Mapping) else (heads, {key: value})
        for was, now in pairs.items():
            if not (owners := [head for head in among if was in before[head]]):
                hint = suggest(was, sorted({n for h in among for n in before[h]}), noun="labels")
                raise PalmError(f"--rename: the old model has no label {was!r}. {hint}")
            for head in owners:
                if now is not None and now not in after[head]:
                    hint = suggest(now, sorted(after[head]), noun="labels")
                    raise PalmError(f"--rename: the new head {head!r} has no label {now!r}. {hint}")
                names[head][was] = now
    return {
        head: {was: now for was, now in own.items() if was in before[head] and was != now}
        for head, own in names.items()
    }


def reading_old_names(target: Target, names: Names) -> Target:
    """The new model's target, for a file that may still have the labels that it has retired."""
    retired = {was: now for was, now in names.items() if was not in _labels(target)}
    if not (retired and isinstance(target, Vocabulary)):
        return target
    reading = copy(target)
    reading._renaming = Renaming(retired | target.options().get("rename", {}))
    return reading


def rename_answer(answer: Prediction, names: Renaming) -> Prediction:
    """A dropped label goes, but where the head must give one: there it stays, as a wrong one."""
    if not names.names:
        return answer
    answer, new = dict(answer), names.label
    if "label" in answer:
        answer["label"] = new(answer["label"]) or answer["label"]
    if "labels" in answer:
        answer["labels"] = list(dict.fromkeys(filter(None, map(new, answer["labels"]))))
    if "scores" in answer:
        rising = sorted(answer["scores"].items(), key=lambda item: item[1])
        answer["scores"] = {new(label) or label: score for label, score in rising}
    if "tags" in answer:
        answer["tags"] = names.tags(answer["tags"])[0]
    if "heads" in answer:
        answer["relations"] = [new(label) or label for label in answer["relations"]]
    elif spans := answer.get("spans"):
        kept = [at for at, span in enumerate(spans) if new(span["label"])]
        places = {old: at for at, old in enumerate(kept)}
        answer["spans"] = [spans[at] | {"label": new(spans[at]["label"])} for at in kept]
        if "relations" in answer:
            answer["relations"] = [
                link | {"label": label, "head": places[link["head"]], "tail": places[link["tail"]]}
                for link in answer["relations"]
                if (label := new(link["label"])) and {link["head"], link["tail"]} <= places.keys()
            ]
    return answer


def _recorded(model: Predictor, head: str) -> Names:
    """How the names of its data, or of its ancestors' labels, became those of its own."""
    own = model.manifest.provenance.renamed.get(head, {}) if model.manifest else {}
    return {**(_targets(model)[head].options().get("rename") or {}), **own}


def _between(old: Names, new: Names) -> dict[str, str | None]:
    """What both models record happened before the old one, and is not done again."""
    names = {was: now for was, now in new.items() if was not in old}
    return names | {
        then: new[was] for was, then in old.items() if then and new.get(was, then) != then
    }


def _targets(model: Predictor) -> dict[str, Target]:
    return {head: t for codec in model.codecs.values() for head, t in codec.targets.items()}


def _labels(target: Target) -> set[str]:
    """With the entity types of its tags."""
    listed = (target.options().get(key) for key in target.label_sets)
    labels = {str(label) for some in listed if isinstance(some, list) for label in some}
    return labels | {kind for label in labels if (kind := parse_tag(label)[1])}
