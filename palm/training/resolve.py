"""From what a user asks for to a recipe: the one place where a run's choices are made."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from palm.config.schema import TeacherSpec
from palm.config.section import validate
from palm.config.settings import Settings
from palm.errors import PalmError, about
from palm.heads import HEADS, Classify
from palm.heads.cosine import CosineHead
from palm.heads.head import Start
from palm.heads.shared import Shared
from palm.model.private import check_private
from palm.model.transfer import private_counts, renamed_heads
from palm.plugins import name_class
from palm.readers.encodings.text import TextEncoding
from palm.supervision.sources import Distillation
from palm.targets import Classes
from palm.targets.classes.weights import check_class_weights
from palm.targets.vocabulary import Vocabulary
from palm.training import defaults
from palm.training.bi_encoders import choose_bi_encoders, unchecked_warnings
from palm.training.extending import carry_tasks, heads_to_carry
from palm.training.facts import Facts
from palm.training.inheriting import Earlier, inherit, same_type
from palm.training.label_edits import by_new_names
from palm.training.recipe import Recipe, Request, Stage
from palm.training.stages import StagePlanner
from palm.training.task import Task, read_tasks


def resolve(request: Request) -> Recipe:
    """Read the data, if that is still to do, and choose all that the user has left open."""
    backbone, began = request.backbone, request.began
    given = validate(Settings, request.settings)
    if began:
        backbone.continue_from(began.get("backbone", {}))
    if request.earlier:
        backbone.continue_from(request.earlier.manifest.backbone.options)
    unfitting = list(_pool_for_plugins(request))
    tasks, earlier = _read(request, given)
    kept = _kept(tasks, earlier)
    unchecked = choose_bi_encoders(request, tasks, kept, _teachers(given))
    _weigh_classes(tasks)
    planner = StagePlanner(request, tasks, given)
    facts = Facts(
        backbone,
        tasks,
        rows=planner.main_rows,
        kept=kept,
        extends=bool(earlier and earlier.extends),
        pretrained=bool(earlier or getattr(backbone, "pretrained", None)),
        gaining=planner.gaining,
        taught=planner.taught,
        materials=planner.materials,
        unchecked=unchecked,
    )
    settings, options, starts, notes = defaults.choose(given, facts, began)
    for name, own in options.items():
        with about(f"Task {name!r}"):
            check_private(backbone, own.private_layers or 0)
    stages, main = planner.stages(settings, options, starts)
    warnings = [
        *(warning for task in tasks.values() for warning in task.corpus.warnings()),
        *unfitting,
        *main.plan.warnings(),
        *unchecked_warnings(unchecked, trains=bool(main.plan.steps)),
        *_idle_length(given, main),
        *planner.warnings,
        *_left_out(earlier, tasks),
    ]
    probes = (Start.PROBE, Start.SEMI_SUPERVISED_PROBE, Start.WINDOW_PROBE)
    if given.head_start == "fitted" and not any(start in probes for start in starts.values()):
        warnings.append(
            "trainer.head_start has no effect: only a new tag head, or a new classify head on one "
            "text, is fitted."
        )
    teachers, unjudged = planner.identities, frozenset(planner.unjudged)
    return Recipe(
        settings,
        tasks,
        options,
        starts,
        stages,
        main,
        earlier,
        teachers,
        planner.materials,
        unjudged,
        warnings,
        [*_how_texts_are_read(tasks), *notes, *planner.notes],
    )


def _pool_for_plugins(request: Request) -> Iterator[str]:
    """A plug-in head is promised a pooled vector of `hidden_size`."""
    backbone, width = request.backbone, request.backbone.pooled_size
    heads = (item for task in request.tasks for item in task.heads.items())
    plugins = [n for n, head in heads if not head.has_built_in_layers and "pooled" in head.inputs]
    if plugins and width != backbone.hidden_size:
        backbone.continue_from({"pooling": "mean"})
    if backbone.pooled_size != width:
        yield (
            f"The plug-in head {plugins[0]!r} takes a vector of {backbone.hidden_size} values, and "
            f"the model's own modules give {width}. So every head reads the mean of the tokens."
        )


def _how_texts_are_read(tasks: Mapping[str, Task]) -> Iterator[str]:
    for name, task in tasks.items():
        reader, train = task.corpus.reader, task.corpus.train
        if reader.prefix and reader.is_open("prefix") and not task.is_carried:
            yield f"Task {name!r} puts the encoder's prompt {reader.prefix!r} before its texts."
        if train and isinstance(reader.encoder, TextEncoding):
            why = " About one sentence of each gives its label." * bool(
                task.corpus.told_by_one_window
            )
            if long := int((train.windows_by_text > 1).sum()):
                yield (
                    f"Task {name!r} reads {long:,} training texts of over {reader.max_length} "
                    f"tokens in windows of {reader.encoder.window_length}.{why}"
                )


def _idle_length(given: Settings, main: Stage) -> Iterator[str]:
    for key in ("epochs", "steps") if not main.feeds else ():
        if given.given().get(key):
            yield f"trainer.{key} is for labelled rows, and there are none. Remove it."


def _teachers(given: Settings) -> dict[str, TeacherSpec]:
    return {one.student: one.spec for one in given.made(Distillation)}


def _read(request: Request, given: Settings) -> tuple[dict[str, Task], Earlier | None]:
    """The tasks with their data read, among any that are carried over from the earlier model."""
    earlier, began, tasks = request.earlier, request.began, list(request.tasks)
    encoder = request.backbone.encoder_input
    if earlier:
        encoder = encoder._replace(prefix=earlier.manifest.encoder_input.prefix, search=None)
    for task in tasks:
        task.corpus.encoder = encoder._replace(positions=request.backbone.max_length)
        inherit(task.corpus, earlier, _teachers(given), began)
    read_tasks(tasks)
    if earlier is None:
        return {task.name: task for task in tasks}, None
    with about("extend" if earlier.extends else "start_from"):
        for task in tasks:
            _inherit_options(task, request)
        if earlier.extends or all(task.corpus.rules.updates_earlier for task in tasks):
            earlier = replace(earlier, carried=heads_to_carry(earlier, tasks))
        if earlier.extends or earlier.carried:
            tasks = carry_tasks(earlier, request.backbone, tasks)
    if not request.tasks:
        # The job only removes heads, and a run has at least one task of its own.
        tasks[-1].is_carried = False
    read_tasks(tasks)
    return {task.name: task for task in tasks}, earlier


def _inherit_options(task: Task, request: Request) -> None:
    """A kept head has the shape that it had, unless the user's own keys say otherwise."""
    earlier = request.earlier
    assert earlier
    for name, old in (renamed_heads(earlier.rename) | dict(earlier.kept)).items():
        head = task.heads.get(name)
        if head is None or isinstance(head, Shared) or old not in earlier.manifest.heads():
            continue
        was, now = earlier.manifest.layer(old).type, name_class(type(head), HEADS)[0]
        saved, written = earlier.layer_options(name, old, request.began), task.written[name]
        if name not in earlier.kept:
            saved = {key: saved[key] for key in saved.keys() & {"likeness"}}
        elif not same_type(was, now):
            raise PalmError(
                f"head {old!r} was of type {was}, but {name!r} is {now}. To start a head anew, "
                "leave it out of `start_from.heads` (`heads: []` keeps none), or list it in "
                "`extend.remove`."
            )
        had = bool(saved.get("likeness"))
        if isinstance(head, CosineHead) and written.get("likeness") not in (None, had):
            raise PalmError(
                f"Head {name!r} is kept, so its `likeness` stays {had}. Remove the key."
            )
        taken = {key: value for key, value in saved.items() if key not in task.corpus.written[name]}
        if isinstance(taken.get("class_weights"), Mapping) and isinstance(head.target, Vocabulary):
            taken["class_weights"] = by_new_names(taken["class_weights"], head.target)
        head.remake(**taken | written)


def _weigh_classes(tasks: Mapping[str, Task]) -> None:
    """A head's `class_weights` hold for its scores too, and for those of a head that shares it."""
    for task in [task for task in tasks.values() if task.corpus.rules.sees_rare_labels]:
        for head in task.heads.values():
            owner = head.owner if isinstance(head, Shared) else head
            weighs = isinstance(owner, Classify) and owner.class_weights
            if weighs and isinstance(head.target, Classes):
                head.target.weigh(check_class_weights(owner.class_weights, head.target.labels))


def _kept(tasks: Mapping[str, Task], earlier: Earlier | None) -> dict[str, int]:
    """The heads whose weights come from the earlier model, with the private layers they had."""
    if earlier is None:
        return {}
    counts = private_counts(earlier.manifest)
    heads = {head for task in tasks.values() for head in task.heads}
    moved = dict.fromkeys(renamed_heads(earlier.rename).keys() & heads, 0)
    return moved | {new: counts[old] for new, old in earlier.sources.items()}


def _left_out(earlier: Earlier | None, tasks: Mapping[str, Task]) -> Iterator[str]:
    """What becomes of the earlier model's heads that the user has not named."""
    if earlier is None:
        return
    folder = earlier.manifest.folder
    for task in tasks.values():
        if task.is_carried and task.name not in earlier.manifest.tasks:
            yield (
                f"So that their answers do not change, the heads {', '.join(task.heads)} move to a "
                f"task of their own, {task.name!r}. To train them too, name them in the job."
            )
    if earlier.extends:
        return
    if earlier.carried and any(task.has_training_rows for task in tasks.values()):
        yield (
            f"The heads {', '.join(earlier.carried)} of {folder} stay as they are, so the layers "
            "that they read are frozen. To drop them and train the whole encoder, list the heads "
            f"to keep: `start_from.heads: [{', '.join(earlier.kept)}]`."
        )
    taken = {*earlier.sources.values(), *renamed_heads(earlier.rename).values()}
    if dropped := [head for head in earlier.manifest.heads() if head not in taken]:
        yield f"The new model will not have {folder}'s heads {', '.join(dropped)}."
