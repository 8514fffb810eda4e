"""What stands against a recipe that only the built model and the workers can show."""

from collections.abc import Iterator

from palm.errors import PalmError
from palm.training.learner import Learner
from palm.training.recipe import Recipe


def check_teachers(recipe: Recipe, learner: Learner) -> None:
    """A plug-in that cannot take a teacher must fail now, and not after the first stage."""
    for name, material in recipe.materials.items():
        task = recipe.tasks[name]
        for head in [head for head in material.teachers if not task.heads[head].has_built_in_loss]:
            if head not in learner.program(task, "train").losses:
                raise PalmError(
                    f"Head {head!r} has several losses, so it cannot learn from `unlabelled`. "
                    "Remove that file, or give the head one loss."
                )


def batch_warnings(recipe: Recipe, workers: int) -> Iterator[str]:
    """Of heads that compare rows, which only meet those of their own pass."""
    for task in [task for task in recipe.tasks.values() if recipe.quotas[task.name]]:
        rows = -(-recipe.batch_size(task.name) // workers)
        for name in [name for name, head in task.heads.items() if head.compares_rows]:
            if rows == 1:
                raise PalmError(
                    f"Head {name!r} learns by comparing the rows of a batch, and each has one. "
                    f"Raise `batch_size` to at least {2 * workers}."
                )
            if recipe.settings.accumulate > 1 or workers > 1:
                yield (
                    f"Head {name!r} compares each row only with the {rows - 1} others of its pass, "
                    "and neither `accumulate` nor workers add any. For more, raise `batch_size`."
                )
