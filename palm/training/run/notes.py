"""What a run's further stages gave, in sentences for its user."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from palm.training.recipe import Recipe, Stage


def stage_notes(
    recipe: Recipe, records: Sequence[Mapping[str, Any]], step: int, kept: int
) -> Iterator[str]:
    """From the lines of `metrics.jsonl`. The run ended at `step`, and `kept` is its model's."""
    dev = {record["step"]: record["dev"] for record in records if "dev" in record}
    after_main = recipe.first_step(recipe.main) + recipe.main.plan.steps
    if recipe.merge_step is not None and step <= recipe.merge_step:
        yield "The run ended before its tasks' encoders were merged, so each has a whole one."
    for name, task in recipe.tasks.items():
        if (material := recipe.materials.get(name)) is None:
            continue
        if material.weak and recipe.steps:
            yield f"Task {name!r} first learned from {len(material.weak):,} rows with weak labels."
        for head in material.teachers if step > after_main else ():
            later = recipe.stages[recipe.stages.index(recipe.main) + 1 :]
            stages = [stage for stage in later if _texts(stage, name)]
            if not stages:
                continue
            rounds = f"{len(stages)} rounds on" if len(stages) > 1 else "a round on"
            texts = _texts(stages[0], name)
            done = f"Head {head!r} had {rounds} {texts:,} unlabelled texts"
            target = task.heads[head].target
            scores = {at: of[head][target.metric] for at, of in dev.items() if head in of}
            before = [score for at, score in scores.items() if at <= after_main]
            if not before or step not in scores:
                yield f"{done}. With `dev` rows, palm would check what that gave."
                continue
            is_undone = kept <= after_main
            best = min if target.lower_is_better(target.metric) else max
            was, now = (scores[kept], scores[step]) if is_undone else (best(before), scores[kept])
            change = f"{target.metric} on dev went from {was:.3f} to {now:.3f}"
            change += ", with what the merge did" * (recipe.merged is not None)
            yield f"{done}: {change}." + " The model from before is kept." * is_undone


def _texts(stage: Stage, task: str) -> int:
    """How many of a task's own texts a stage has its teachers label."""
    parts = stage.feeds[task].supervisions if task in stage.feeds else ()
    return sum(len(one.rows) for one in parts if one.is_round)
