"""What a head that is kept from an earlier model takes over besides its weights. No Paddle."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from palm.config.schema import TeacherSpec
from palm.data.row import Row
from palm.datasets.corpus import Corpus, Rules
from palm.errors import PalmError, about, suggest
from palm.inference.manifest import Manifest, Part
from palm.migrations.runs import Identity
from palm.plugins import find_class, is_plugin, keywords_of, name_class
from palm.supervision.fine_tuned import fine_tuned_target, is_fine_tuned
from palm.supervision.soft_labels import choose_head
from palm.targets import TARGETS, Target, Vectors
from palm.targets.spelling import read_number
from palm.targets.vocabulary import Vocabulary
from palm.training.label_edits import edit_labels

Options = dict[str, Any]

_COLUMN_KEYS = frozenset({"label", "relations", "head"})


@dataclass(frozen=True)
class Earlier:
    """A saved model that a run begins from.

    Args:
        kept: The old name of each head that is trained further, by its new name.
        rename: Old prefixes of parameter names, with their new ones.
        extends: Whether all its tasks are carried over, frozen.
        layers_from: The encoder that the private layers of added tasks start from.
        removed: The heads that the user has said the new model is not to have.
        replay: Whether a kept head may rehearse on the texts that it was trained on.
        carried: The heads that the user has not named, which stay as they are. `resolve` sets it.
    """

    manifest: Manifest
    kept: Mapping[str, str] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    extends: bool = False
    layers_from: str | Path | None = None
    removed: frozenset[str] = frozenset()
    replay: bool = True
    allow_plugins: bool = False
    carried: tuple[str, ...] = ()

    @property
    def sources(self) -> dict[str, str]:
        """The old name of every head that has its weights from this model, by its new name."""
        return {head: head for head in self.carried} | dict(self.kept)

    @classmethod
    def to_start_from(
        cls,
        model: str | Path,
        heads: Sequence[str],
        chosen: Mapping[str, str] | Sequence[str] | None,
        rename: Mapping[str, str] | None,
        *,
        pretrained: Collection[str],
        replay: bool,
        allow_plugins: bool,
    ) -> "Earlier":
        """`pretrained` are those of the `heads` that have an `init_from`."""
        # Only its weights and settings are read, so none of the code that it names is run.
        manifest = Manifest.open(model, allow_plugins=True)
        if manifest.kind == "bundle":
            raise PalmError(f"{model} is a bundle. Name the run or the model it came from.")
        pairs = manifest.match_heads(heads, chosen)
        if chosen is not None and (both := pairs.keys() & pretrained):
            raise PalmError(f"head {min(both)!r} has `init_from`, so it cannot also be kept.")
        kept = {new: old for new, old in pairs.items() if new not in pretrained}
        removed = frozenset(() if chosen is None else manifest.heads().keys() - kept.values())
        return cls(
            manifest,
            kept,
            rename or {},
            removed=removed,
            replay=replay,
            allow_plugins=allow_plugins,
        )

    @classmethod
    def to_extend(
        cls,
        model: str | Path,
        tasks: Mapping[str, Collection[str]],
        *,
        pretrained: Collection[str],
        allow_plugins: bool,
        layers_from: str | Path | None,
        remove: Sequence[str] | None,
        replay: bool,
    ) -> "Earlier":
        """`tasks` has the names of the heads that the user has given each."""
        manifest = Manifest.open(model, allow_plugins=allow_plugins)
        task_of = {head: name for name, task in manifest.tasks.items() for head in task.heads}
        removed = _heads_named([remove] if isinstance(remove, str) else remove or (), task_of)
        kept = {h: h for heads in tasks.values() for h in heads if h in task_of.keys() - removed}
        for head in [h for h in kept if h in pretrained or h not in tasks.get(task_of[h], ())]:
            raise PalmError(
                f"{manifest.folder} already has a head {head!r}, in task {task_of[head]!r}. To "
                "train it further, give it that task and no `init_from`. For a new head, choose "
                "another name, or list the old one in `extend.remove`."
            )
        if not tasks and removed == task_of.keys():
            raise PalmError("`remove` leaves no head. Keep one, or add a task.")
        return cls(manifest, kept, {}, True, layers_from, removed, replay, allow_plugins)

    def layer_options(self, head: str, old: str, began: Identity | None) -> Options:
        saved = self.manifest.layer(old).options
        return _as_begun({k: v for k, v in saved.items() if k != "weight"}, _head_of(began, head))


def _heads_named(names: Sequence[str], task_of: Mapping[str, str]) -> frozenset[str]:
    """A name is a head's if there is such a head, and otherwise stands for all of a task's."""
    known = sorted({*task_of, *task_of.values()})
    for name in [name for name in names if name not in known]:
        hint = suggest(name, known, noun="heads and tasks")
        raise PalmError(f"the model has no head or task {name!r} to remove. {hint}")
    tasks = {*names} - task_of.keys()
    return frozenset(head for head, task in task_of.items() if head in names or task in tasks)


def inherit(
    corpus: Corpus,
    earlier: Earlier | None,
    teachers: Mapping[str, TeacherSpec],
    began: Identity | None,
) -> None:
    """Let a task read its rows as its kept heads did, but for the keys that the user has set.

    With no training file, a head takes its labels from its teacher. A run that has begun reads by
    the rules that it began with. If any of this is news to the corpus, it must be read again.
    """
    kept = {h: earlier.kept[h] for h in corpus.targets if h in earlier.kept} if earlier else {}
    rules = Rules(**began["rules"]) if began else corpus.rules
    is_edit = rules.updates_earlier and not corpus.files
    inherited = (earlier.manifest.checksum, kept) if earlier and kept else None
    if corpus.is_read and (rules, inherited) == (corpus.rules, corpus.inherited):
        return
    corpus.reset()
    corpus.rules, corpus.inherited = rules, inherited
    for head, target in corpus.targets.items():
        if earlier and head in kept:
            source = kept[head] if is_edit else earlier.manifest.owner(kept[head])
            saved = earlier.manifest.heads()[source].target
            saved = Part(type=saved.type, options=_as_begun(saved.options, _head_of(began, head)))
        elif (spec := teachers.get(head)) and spec.model and "train" not in corpus.files:
            with about(f"heads.{head}.teacher"):
                saved = _teachers_target(spec.model, spec, head, target)
        else:
            continue
        if not same_type(saved.type, name_class(type(target), TARGETS)[0]):
            continue
        # With no file of its own, a head goes on reading files as it did.
        written = {
            *corpus.written[head],
            *({"rename"} if is_edit and head in kept else target.file_keys),
        }
        if head in kept and rules.updates_earlier and corpus.files:
            written -= _columns_in_files(corpus, head, saved.options)
        corpus.targets[head] = heir = _heir(target, saved.options, written)
        if earlier and head in kept and rules.updates_earlier and isinstance(heir, Vocabulary):
            with about(f"Head {head!r}"):
                retired = earlier.manifest.provenance.renamed.get(source, {})
                edit_labels(heir, earlier.manifest.heads()[source], retired, has_rows=not is_edit)
    if earlier and kept:
        task = next(t for t in earlier.manifest.tasks.values() if t.heads.keys() & kept.values())
        tasks = (began or {}).get("tasks", {}).values()
        own = next((t["reader"] for t in tasks if t["heads"].keys() & kept.keys()), None)
        _inherit_reader(corpus, _as_begun(task.reader.options, own))


def _columns_in_files(corpus: Corpus, head: str, saved: Options) -> set[str]:
    """The keys, not set by the user, that name a column which the new files have too."""
    corpus.reader.bind(corpus.targets)
    own, labelled = corpus.targets[head].options(), corpus.files.keys() - {"unlabelled"}
    return {
        key
        for key in _COLUMN_KEYS & corpus.targets[head].file_keys - corpus.written[head]
        if saved.get(key) not in (None, own.get(key))
        and any(row.column(saved[key]) for split in sorted(labelled) for row in corpus.rows(split))
    }


def _teachers_target(model: str, spec: TeacherSpec, head: str, student: Target) -> Part:
    if is_fine_tuned(model):
        return fine_tuned_target(model, student)
    heads = Manifest.open(model, allow_plugins=spec.allow_plugins).heads()
    saved = heads[output := choose_head(list(heads), head, spec.head)].target
    theirs = None if is_plugin(saved.type) else find_class(saved.type, TARGETS, Target)
    if theirs and getattr(theirs, "teaching", None) is not getattr(student, "teaching", None):
        raise PalmError(
            f"The teacher's head {output!r} is a {saved.type} head. Give this head that `type`, or "
            "name another as the teacher's `head`."
        )
    return saved


def _heir(target: Target, saved: Options, written: Collection[str]) -> Target:
    """A target with what another had learned, such as a mean. Its label sets can still grow."""
    own = target.options()
    taken = {k: v for k, v in saved.items() if k not in written}
    growing = [key for key in target.label_sets if key in taken and isinstance(target, Vocabulary)]
    heir = type(target)(**own | taken | dict.fromkeys(growing))
    if isinstance(heir, Vocabulary):
        heir.earlier = {key: saved[key] or [] for key in growing}
    return heir


def same_type(saved: str, named: str) -> bool:
    """A plug-in's file moves when it is saved, so only its name and class are compared."""
    return saved.rpartition("/")[2] == named.rpartition("/")[2]


def _as_begun(saved: Options, own: Options | None) -> Options:
    """A run that has begun keeps what it took over then, whatever would be taken today."""
    return saved if own is None else {key: own[key] for key in saved if key in own}


def _head_of(began: Identity | None, head: str) -> Options | None:
    tasks = (began or {}).get("tasks", {}).values()
    return next((task["heads"][head] for task in tasks if head in task["heads"]), None)


def _inherit_reader(corpus: Corpus, saved: Options) -> None:
    """How a file is written is its own matter, so only the keys that shape a window are taken."""
    reader = corpus.reader
    reader.bind(corpus.targets)
    keys, saved = {"max_length", "prefix", *reader.encoder.takes}, {"prefix": "", **saved}
    if corpus.rules.updates_earlier and not corpus.files:
        keys |= keywords_of(type(reader)).keys() - {"truncate"}
    if reader.encoder.pools and corpus.files.keys() <= {"dev", "test"}:
        # A head that learns nothing goes on answering as it did.
        keys.add("truncate")
    labelled = [split for split in corpus.files if split != "unlabelled"]
    first = next((row for split in labelled for row in corpus.rows(split)), None)
    if first and saved.get("text") and first.column(saved["text"]):
        keys.add("text")
    taken = {k: saved[k] for k in keys - corpus.reader_written if saved.get(k) is not None}
    had = bool(saved.get("bi_encoder"))
    if corpus.reader_keys.get("bi_encoder") not in (None, had):
        raise PalmError(f"A head is kept, so `reader.bi_encoder` stays {had}. Remove the key.")
    taken |= {"bi_encoder": True} if had else {}
    if corpus.reader_written & {"max_length", "window", "stride", "truncate"}:
        taken.pop("window", None)  # It may not fit those.
    for head, target in corpus.targets.items():
        if isinstance(target, Vectors) and target.earlier:
            if target.earlier["labels"] and reader.text_pair:
                raise _other_kind(head, "texts with a class, but its task reads pairs")
            if first and (pair := taken.get("text_pair")) and not _is_pair(first, pair, target):
                raise _other_kind(
                    head,
                    f"pairs with a second text in {pair!r}, and these rows are not such pairs. If "
                    "they are pairs, name the column with `reader.text_pair`",
                )
    corpus.reader = type(reader)(reader.tokenizer, **corpus.reader_keys | taken)


def _is_pair(row: Row, second: str, target: Vectors) -> bool:
    """With a second text, and a label only if it is a score."""
    try:
        if row.column(target.column):
            read_number(row, target.column)
    except PalmError:
        return False
    return bool(row.column(second))


def _other_kind(head: str, learned: str) -> PalmError:
    return PalmError(
        f"The kept head {head!r} has learned from {learned}. For another kind of data, leave it "
        "out of `start_from.heads` (`heads: []` keeps none): what it has learned is in the encoder."
    )
