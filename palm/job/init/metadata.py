"""What a column's name and values say of its purpose: labels, free text, or a row's metadata."""

import math
import re
from collections import Counter
from itertools import chain, pairwise, product

from palm.job.init.profile import Profile, nearly_all
from palm.readers.formats.marks import as_mark

# These patterns are for `Profile.is_named`, and so match a name's last words.
CLASS_NAMES = (
    r"(sub_?)?(class(es|ification)?|categor(y|ies)|intent|topic|theme|type|kind|genre|code|team"
    r"|dep(t|artment)|queue|group|reason|tag|component(_s)?)"
)
SCORE_NAMES = r"score|rating|star|grade|similarity|relatedness|relevance|value"
LABEL_NAMES = (
    rf"({CLASS_NAMES}|{SCORE_NAMES}|label|target|gold|annotation|entit(y|ies)|span|slot|sentiment"
    r"|mood|emotion|polarity|stance|priority|urgency|severity|lang(uage)?)s?"
    r"(_(id|name|text|no|num|number|idx|index))?"
)
NOTE_NAMES = (
    r"note|remark|reply|resolution|explanation|rationale|notiz(en)?|bemerkung(en)?|nota|remarque"
    r"|备注|(agent|internal|staff|admin|our|annotator|reviewer)_(comment|response|answer|message)"
)
"""Of what is written about a row once it is dealt with, and may give its label away."""
REMARK_NAMES = rf"{NOTE_NAMES}|comment|response|answer|solution|html"
_CIRCUMSTANCE_NAMES = (
    r"city|town|country|region|state|location|place|office|branch|company|organi[sz]ation|source"
    r"|channel|status|closed|resolved|browser|device|platform|os|version|currency|year|month|day"
    r"|weekday|hour|age|gender|sex|subject|title|summary|file|dataset|batch|count"
    r"|(author|sender|user|requester|account|mime|file|record|device|channel)_(type|kind|group)"
)

IDS = "ids or running numbers"
BOOKKEEPING = "bookkeeping"
MODEL_OUTPUT = "a model's output"
_ID_NAMES = r"id|idx|index|qid|uid|uuid|guid|no|nr|num|number|ref|reference|key|row|line|unnamed"
_NAMES = {
    MODEL_OUTPUT: (
        r"(guess(ed)?|pred|predicted|prediction|suggested|suggestion)(_.*)?|confidence|doubt"
        r"|prob(ability)?"
    ),
    "dates or times": (
        r"(?<=_)at|date|time|datetime|timestamp|utc|dob|(created|updated|modified|opened)(_on)?"
    ),
    "names of people": (
        r"(?<=_)by|assigned(_to)?|(annotator|author|user|worker|rater|reviewer|labell?er|approver"
        r"|agent|assignee|owner|customer|client|requester|reporter|submitter|sender|recipient"
        r"|caller|operator|technician|employee|staff|manager|rep|person|patient|contact)(_?name)?"
        r"|(^|first_?|last_?|full_?|sur|nick|screen_?|display_?)name|login|handle"
    ),
    BOOKKEEPING: r"hash|md_5|sha|agreement|split|fold|meta|^column_\d+",
}
_CONTACT_NAMES = (
    r"e_?mail|(tele)?phone|tel|mobile|fax|zip(_?code)?|post(al)?_?code|postal|plz|address(es)?"
    r"|street|ip|url|link|lat(itude)?|lon(gitude)?|iban|ssn|(area|country|customer|agent)_code"
)

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|(19|20)\d\d[-/][01]\d|(19|20)\d\d[01]\d[0-3]\d",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.][01]\d[-.]\d\d",
    rf"([a-z]+,? )?({_MONTH}( \d\d?(st|nd|rd|th)?( [\d:]+ \S+)?,?)?|\d\d?\.?[ -]{_MONTH})"
    r"[ -]\d\d(\d\d)?",
)
_STREET = r"(st|street|rd|road|ave|avenue|lane|ln|drive|dr|way|blvd|court|ct|place|square)"
_VALUES = {
    "dates or times": (
        rf"({'|'.join(_DAYS)})(,?[t ][\d:.+apmzutcg -]+)?|\d\d?:\d\d[\d:.]*( ?[ap]m)?"
        r"|1\d{9}(\d{3})?"
    ),
    "addresses": (
        r"([^<>@]{1,40}<)?[\w.+'-]+@[\w-]+(\.[\w-]+)+>?|(https?://|www\.)\S+|\d+(\.\d+){3}"
        rf"|\d+[a-z]?,? (\w+ ){{1,3}}{_STREET}\.?(,.{{0,50}})?"
    ),
    "hashes": r"(?=.*\d)[\da-f-]{32,}",
    "phone numbers": r"(?=(\D*\d){7})(?!\d+\.\d+$|\d{1,3}( \d{3})+$)[+(]?\d[\d ()./-]+( ?x\d+)?",
    "postcodes": (
        r"[a-z]{1,2}\d[a-z\d]? \d[a-z]{2}|[a-z]\d[a-z] \d[a-z]\d|\d{4} [a-z]{2}|\d{5}-\d{4}"
    ),
}
_PERSON = re.compile(r"([A-ZÀ-Þ][^\W\d_]*[.,]?[ '-]){1,3}[A-ZÀ-Þ][^\W\d_]*\.?|[a-z]+\.[a-z]+")
_WORD = re.compile(r"[^\W\u2e80-\u9fff]+|\w")
_FEWEST_TO_TEST = 100
_CAPITALISED = re.compile(r"[A-ZÀ-Þ][^\W\d_A-Z]+")


def is_label(column: Profile) -> bool:
    """Whether its name says that it holds labels."""
    return column.is_named(LABEL_NAMES) and not column.is_named(_CIRCUMSTANCE_NAMES)


def metadata_by_values(column: Profile) -> str | None:
    """What the cells are, if they are such as no model should read or learn."""
    for what, pattern in _VALUES.items():
        is_long_number = what == "phone numbers" and column.numbers and not _are_padded(column)
        if column.mostly(re.compile(pattern, re.IGNORECASE).fullmatch) and not is_long_number:
            return what
    return IDS if _are_ids(column) else None


def metadata(column: Profile) -> str | None:
    """What it holds, if it says who made a row, when or where, and so must get no head."""
    if column.is_ticked:
        return None
    is_flag = column.mostly(lambda cell: as_mark(cell) is not None)
    if column.is_named(_CONTACT_NAMES) and not is_flag:
        return "contact details or addresses"
    if not column.key or column.name.startswith("_"):
        return BOOKKEEPING
    if named := next((what for what, names in _NAMES.items() if column.is_named(names)), None):
        return named
    if re.search(r"\w\.(score|top|abstain)s?(\.|$)", column.name):  # As `predict` writes them.
        return MODEL_OUTPUT
    if is_label(column):
        # Codes for classes may look like anything, but they repeat.
        is_id = column.is_named(_ID_NAMES) and column.unique_share > 0.9
        return IDS if is_id else None
    return IDS if column.is_named(_ID_NAMES) else metadata_by_values(column)


def doubts(column: Profile, text: Profile, head_type: str) -> list[str | None]:
    """Reasons to think that a column is not what the file is for, the weightiest first.

    Each place in the list is one test, and None where the column passes it.
    """
    if is_label(column):
        return [None] * 5
    is_testable = head_type != "regress" and len(column.rows) >= _FEWEST_TO_TEST
    is_related = is_testable and _has_telling_word(column, text, head_type == "multilabel")
    tests = {
        "its values were not found to go with any word of the text": is_testable and not is_related,
        "it seems to name people or places": _are_proper_names(column, text, single=not is_related),
        "its name is that of a circumstance, not of a label": column.is_named(_CIRCUMSTANCE_NAMES),
        f"{1 - column.filled_share:.0%} of it is blank": column.filled_share < 0.5,
        "it holds quantities, and its name does not say that they are labels": head_type
        == "regress",
    }
    return [why if holds else None for why, holds in tests.items()]


def _has_telling_word(column: Profile, text: Profile, are_sets: bool) -> bool:
    """Whether some word is commoner in some class than chance would make any in one of 20 files."""
    sets = [set(_WORD.findall(str(cell))) if are_sets else {str(cell)} for cell in column.cells]
    classes = Counter(chain.from_iterable(sets))
    rows_with, together = Counter[str](), Counter[tuple[str, str]]()
    for row, labels in zip(column.rows, sets, strict=True):
        found = set(_WORD.findall(str(row.get(text.name)).casefold()))
        rows_with.update(found)
        together.update(product(found, labels))
    tests = max(1, sum(count >= 3 for count in rows_with.values())) * len(classes)
    for (word, name), count in together.items():
        seen, usual = count / rows_with[word], classes[name] / len(column.cells)
        if count >= 3 and seen > usual:
            # Chernoff's bound on the binomial tail, with Bonferroni's correction.
            divergence = seen * math.log(seen / usual)
            divergence += (1 - seen) * math.log((1 - seen) / (1 - usual)) if seen < 1 else 0
            if rows_with[word] * divergence > math.log(20 * tests):
                return True
    return False


def _are_proper_names(column: Profile, text: Profile, *, single: bool) -> bool:
    """Capitalised, in words that the texts never write in lower case. `single` words count too."""
    names = [cell for cell in column.values if _PERSON.fullmatch(cell)]
    if single and len(column.values) > 4:  # Fewer are as likely to be High, Medium and Low.
        names += filter(_CAPITALISED.fullmatch, column.values)
    common = {word for cell in text.cells for word in _WORD.findall(str(cell))} if names else set()
    proper = [name for name in names if common.isdisjoint(re.findall(r"\w{3,}", name.casefold()))]
    return len(proper) > 0.7 * len(column.values)


def _are_ids(column: Profile) -> bool:
    """Whole numbers that count the rows, or codes with digits that no two rows share."""
    if len(column.cells) < 5:
        return False
    if not (numbers := column.numbers) or _are_padded(column):
        return column.unique_share > 0.9 and column.mostly(re.compile(r"[\w#/-]*\d\w*").fullmatch)
    if not all(number.is_integer() for number in numbers):
        return False
    steps = [after - before for before, after in pairwise(numbers)]
    if nearly_all(step > 0 for step in steps) or nearly_all(step < 0 for step in steps):
        return True
    # Quantities vary in their number of digits, and serial numbers do not.
    widths = {len(str(int(number))) for number in numbers}
    return len(widths) == 1 and min(widths) >= 4 and column.unique_share > 0.9


def _are_padded(column: Profile) -> bool:
    return column.mostly(lambda cell: cell.startswith(("0", "+")) and "." not in cell)
