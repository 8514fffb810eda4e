"""The decision for each column of a table: a text, the labels of a head, or left out."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from palm.data.row import fold
from palm.errors import PalmError, suggest
from palm.job.init import metadata
from palm.job.init.heads import FURTHER_TEXT, Head, are_relations, are_spans, suit
from palm.job.init.profile import Profile, is_one_to_one, words
from palm.readers.cells import SECOND_COLUMNS, WORD_COLUMNS
from palm.readers.formats.tables import REPEATED_NAME
from palm.targets.spelling import shown

Columns = Mapping[str, Profile]

_TEXT_NAMES = r"text|body|description|message|content|review|feedback|complaint|request|input"
_QUERY_NAMES = r"query|question|anchor|claim|prompt|instruction|premise"
_PASSAGE_NAMES = (
    r"passage|paragraph|doc(ument)?|context|positive|pos|better|chosen|answer|response|evidence"
    r"|candidate|sentence"
)
_NEGATIVE_NAMES = r"^(text_b_neg|negative|neg|worse|rejected)"
_TWIN_ENDINGS = (("1", "2"), ("a", "b"), ("left", "right"))
_TREEBANK = ("tokens", "id", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")


@dataclass
class Plan:
    """A task's use of the columns, each by its name in the file."""

    text: str
    text_pair: str | None = None
    heads: dict[str, Head] = field(default_factory=dict)
    """By the column of their labels; a head that has no one column goes by its own name."""
    also_read: dict[str, str] = field(default_factory=dict)
    """What each further column that a head or the reader takes is to it."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each of the other columns is."""
    offers: dict[str, Head] = field(default_factory=dict)
    """The heads that would suit some of those."""

    def add(self, column: str, head: Head) -> None:
        head.keys = {"label": column, **head.keys}
        self.heads[column] = head
        self.left_out.pop(column, None)
        self.offers.pop(column, None)

    def leave_out(self, column: str, why: str) -> None:
        self.left_out[column] = why
        if column in self.heads:
            self.offers[column] = self.heads.pop(column)


def plan_task(
    file: str, columns: Columns, annotations: Collection[str] | None, texts: Mapping[str, str]
) -> Plan:
    """Only `annotations` get heads, if a tool's format tells them. `texts` are the user's keys."""
    for key, name in texts.items():
        if name not in columns:
            hint = suggest(name, columns, noun="columns")
            raise PalmError(f"{file} has no column {name!r} for --reader {key}. {hint}")
    named = {fold(name): column for name, column in columns.items() if column.cells}
    if {"question", "context", "answers"} <= named.keys():
        plan = Plan(named["question"].name, named["context"].name)
        plan.add(named["answers"].name, Head("span", "answers that stand in the context"))
    else:
        first, second = _choose_texts(file, columns, texts)
        plan = Plan(first.name)
        _add_heads(plan, columns, annotations, second)
        if second and ("text_pair" in texts or _reads_as_pair(plan, columns, second)):
            _add_pair(plan, columns, second)
        elif second and "text" not in texts and not _is_varied(first, second):
            return plan_task(file, columns, annotations, {"text": second.name})
        elif second:
            plan.leave_out(second.name, "it is a further text, and the labels seem not of a pair")
    for name in columns.keys() - {plan.text, plan.text_pair, *plan.heads, *plan.also_read}:
        plan.left_out.setdefault(name, "the task has no use for it")
    return plan


def add_unsupervised_head(file: str, plan: Plan, columns: Columns) -> None:
    """For a plan with no head. Only text without labels is drafted for a language model."""
    for name, why in plan.left_out.items():
        column = columns[name]
        seems = metadata.is_label(column) or column.is_nested or column.items or column.is_ticked
        if seems and column.cells and not metadata.metadata(column):
            raise PalmError(
                f"{file}: {name!r} seems to hold labels, such as {shown(column.cells[0])}, but no "
                f"head suits it, as {why}. A head needs two or more labels, in one of the shapes "
                "of docs/data.md. If some have no rows yet, list them all with --labels."
            )
    kind, why = ("embed", "pairs with no labels") if plan.text_pair else ("mlm", "no labels")
    plan.heads[kind] = Head(kind, why)


def text_candidates(columns: Columns) -> list[Profile]:
    """The columns that could be the text, the likeliest first."""
    able = [c for c in columns.values() if c.cells and not c.is_nested]
    able = [c for c in able if not (c.numbers or metadata.metadata_by_values(c))]
    fullest = max((c.filled_share for c in able if c.mean_words > 1.5), default=0)
    vocabulary = {column: _letters_of_its_words(column) for column in able}
    # Offsets count the characters of the text, unless there are only words.
    usual = ["text"] * any(map(are_spans, columns.values())) + list(WORD_COLUMNS)

    def rank(column: Profile) -> tuple[float, ...]:
        name, is_remark = fold(column.name), column.is_named(metadata.REMARK_NAMES)
        is_usual = name in usual and not is_remark
        is_wordy = column.mean_words > 1.5 and not metadata.is_label(column)
        is_wordy &= not (metadata.metadata(column) and column.mean_words < 4)
        is_rich = 10 * vocabulary[column] >= max(vocabulary.values()) or name in usual[:4]
        return (
            is_usual or is_wordy,
            column.filled_share >= fullest / 2,
            is_rich and (is_usual or column.is_named(_TEXT_NAMES)),
            is_rich and not (is_remark and column.filled_share <= fullest),
            -usual.index(name) if is_usual and is_rich else -len(usual),
            vocabulary[column] * column.filled_share,
        )

    return sorted(able, key=rank, reverse=True)


def _letters_of_its_words(column: Profile) -> int:
    """Each word counts once. Digits do not, or amounts such as `12.50 kg` would pass for prose."""
    return sum(map(str.isalpha, "".join({word for cell in column.cells for word in words(cell)})))


def _choose_texts(
    file: str, columns: Columns, given: Mapping[str, str]
) -> tuple[Profile, Profile | None]:
    """The text, and a second one if the user or the columns' names say that they are a pair."""
    able = [c for c in text_candidates(columns) if c.name != given.get("text_pair")]
    text = columns[given["text"]] if "text" in given else _likeliest_text(file, columns, able)
    if "text_pair" in given:
        return text, columns[given["text_pair"]]
    # Every row needs both texts of a pair.
    whole = [c for c in able if c.present == c.table_rows and c.filled_share >= 0.5]
    for other in [column for column in whole if column is not text]:
        if _names_a_pair(text, other):
            return text, other
        if "text" not in given and _names_a_pair(other, text):
            return other, text
    return text, None


def _likeliest_text(file: str, columns: Columns, able: Sequence[Profile]) -> Profile:
    """The first of the `able` columns, unless it only stands in for a text that is missing."""
    text = able[0] if able else None
    is_named = text is not None and (fold(text.name) in WORD_COLUMNS or text.is_named(_TEXT_NAMES))
    names = "^text" if is_named else f"^({_TEXT_NAMES})"
    if empty := [c.name for c in columns.values() if c.is_named(names) and not c.cells]:
        why = f", as {empty[0]!r} is empty"
    elif text is None:
        why = ""
    elif re.fullmatch(r"(\w+_)?(labels?|tags?)", text.key):
        why = f", as {text.name!r} seems to hold labels"
    elif text.is_named(metadata.NOTE_NAMES) and len(columns) > 1:
        why = f", as {text.name!r} seems to hold notes, which new rows will lack"
    else:
        return text
    option = shlex.quote(f"text={text.name if text else 'COLUMN'}")
    raise PalmError(
        f"{file} has no column of text{why}. Add the texts or, if a column does hold them, name "
        f"it: --reader {option}."
    )


def _names_a_pair(first: Profile, second: Profile) -> bool:
    if fold(second.name) in SECOND_COLUMNS or _are_twins(first, second):
        return fold(first.name) not in SECOND_COLUMNS
    asks = first.is_named(rf"({_QUERY_NAMES})(_text)?") or second.key == "positive"
    return asks and second.is_named(rf"({_PASSAGE_NAMES})(_text)?") and second.mean_words > 1.5


def _are_twins(first: Profile, second: Profile) -> bool:
    """Such as `sent1` and `sent2`."""
    (stem, _, one), (same, _, other) = first.key.rpartition("_"), second.key.rpartition("_")
    shorter, longer = sorted((first.mean_words, second.mean_words))
    are_alike = shorter > 1.5 or longer <= 1.5  # Or one is the label of the other.
    return stem == same and (one, other) in _TWIN_ENDINGS and are_alike


def _is_varied(first: Profile, second: Profile) -> bool:
    """False for a survey's few questions, beside its many answers."""
    return 10 * len(first.values) >= len(second.values) or not first.values


def _reads_as_pair(plan: Plan, columns: Columns, second: Profile) -> bool:
    """A question's topic is its own, and will be wanted before there is an answer."""
    if any(head.type in ("tag", "extract", "parse") for head in plan.heads.values()):
        return False
    if fold(second.name) in SECOND_COLUMNS or _are_twins(columns[plan.text], second):
        return True
    of_one_text = rf"{metadata.CLASS_NAMES}|sentiment|mood|emotion|priority"
    return not plan.heads or not all(columns[name].is_named(of_one_text) for name in plan.heads)


def _add_pair(plan: Plan, columns: Columns, second: Profile) -> None:
    plan.text_pair = second.name
    for column in text_candidates(columns):
        if column.is_named(_NEGATIVE_NAMES) and column.mean_words > 1.5:
            for name in list(plan.heads):
                plan.leave_out(name, "the task ranks pairs")
            plan.add(column.name, Head("match", "the worse of two texts", {"pairwise": True}))
            return


def _add_heads(
    plan: Plan, columns: Columns, annotations: Collection[str] | None, second: Profile | None
) -> None:
    text = columns[plan.text]
    others = [column for column in columns.values() if column not in (text, second)]
    if {"tokens", "upos"} <= columns.keys():
        _add_treebank_heads(plan, columns)
        others = [column for column in others if column.name not in _TREEBANK]
    spans = [column for column in others if are_spans(column)]
    relations = next((column for column in others if are_relations(column, spans)), None)
    for column in [column for column in others if column is not relations]:
        if isinstance(head := suit(column, text), Head):
            plan.add(column.name, head)
        else:
            plan.leave_out(column.name, head)
        if annotations is not None and column.name not in annotations:
            plan.leave_out(column.name, "it is none of the labelling tool's annotations")
        elif REPEATED_NAME.fullmatch(column.name):
            plan.leave_out(column.name, "it is one of several columns with the same name")
        if column.cells and column not in spans:
            # A column of prose is that, even under a name such as `email`.
            tell = metadata.metadata_by_values if head == FURTHER_TEXT else metadata.metadata
            if what := tell(column):
                plan.leave_out(column.name, f"it holds {what}")
                if what in (metadata.IDS, metadata.BOOKKEEPING):
                    plan.offers.pop(column.name, None)
    if relations and (spans := [column for column in spans if column.name in plan.heads]):
        own = {item.get("spans") for item in relations.items if isinstance(item, dict)}
        for column in [column for column in spans if column.name in own] or spans[:1]:
            keys = {"relations": relations.name}
            plan.add(column.name, Head("extract", "spans with relations", keys))
        plan.also_read[relations.name] = "the relations between spans"
    if any(metadata.metadata(column) == metadata.MODEL_OUTPUT for column in others):
        for column in filter(_holds_probabilities, others):
            if len(plan.heads) > 1:
                plan.leave_out(column.name, "it seems to be the score of a model's guess")
    if annotations is None:
        _leave_out_doubtful(plan, columns)
    arcs = [n for n, h in plan.heads.items() if fold(n) in ("head", "deprel") and h.type == "tag"]
    if len(arcs) == 2:
        _add_tree(plan, arcs)


def _holds_probabilities(column: Profile) -> bool:
    numbers = column.numbers if column.is_named("score") else []
    return len(set(numbers)) > 2 and all(0 <= number <= 1 for number in numbers)


def _leave_out_doubtful(plan: Plan, columns: Columns) -> None:
    """A doubtful column gets a head only if the table has no better labels, or room for them."""
    awaits_labels = any(c.is_named("^label") and not c.cells for c in columns.values())
    kinds = ("classify", "multilabel", "regress")
    of_rows = [name for name, head in plan.heads.items() if head.type in kinds]
    text = columns[plan.text]
    doubts = [metadata.doubts(columns[name], text, plan.heads[name].type) for name in of_rows]
    for test in zip(*doubts, strict=True):
        failed = {n: why for n, why in zip(of_rows, test, strict=True) if why and n in plan.heads}
        if len(failed) < len(plan.heads) or awaits_labels:
            for name, why in failed.items():
                plan.leave_out(name, why)
    for numbered in [name for name in of_rows if columns[name].numbers]:
        for name in [name for name in of_rows if name in plan.heads]:
            if _numbers_the_classes(columns[numbered], columns[name]):
                plan.leave_out(numbered, f"it numbers the classes of {name!r}")


def _numbers_the_classes(numbered: Profile, named: Profile) -> bool:
    """Such as `label` beside `label_text`."""
    if named.numbers or numbered.key.split("_")[0] != named.key.split("_")[0]:
        return False
    pairs = {(str(row[numbered.name]), str(row.get(named.name))) for row in numbered.rows}
    return is_one_to_one(pairs)


def _add_treebank_heads(plan: Plan, columns: Columns) -> None:
    """CoNLL-U has `_` in a field that is not annotated."""
    filled = {n for n, c in columns.items() if any(set(words(cell)) - {"_"} for cell in c.cells)}
    has_tree = {"head", "deprel"} <= filled
    if "upos" in filled or not (has_tree or filled - set(_TREEBANK)):
        plan.add("upos", Head("tag", "parts of speech"))
    if has_tree:
        _add_tree(plan, ["head", "deprel"])


def _add_tree(plan: Plan, columns: list[str]) -> None:
    for name in columns:
        plan.heads.pop(name, None)
        plan.also_read[name] = "part of the dependency trees"
    plan.heads["tree"] = Head("parse", "dependency trees")
