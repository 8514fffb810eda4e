"""Columns that say who made a row, when and where, and so are neither texts nor labels."""

import re
from typing import Any

from palm.data.row import fold

CLASS_NAME = re.compile(r"label|class|intent|category|topic")

_ID = re.compile(r"|(.*_)?(id|idx|index|qid|uid|uuid|guid)|unnamed.*")
_NAME = re.compile(
    r"_.*|column_\d+|.*_(at|by)|(.*_)?(hash|md5|sha\d+|date|time|timestamp|utc|url)"
    r"|(.*_)?(annotators?|author|user|worker|rater|reviewer|labell?er|approver)(_?name)?"
    r"|(.*_)?(created|updated|modified)(_on)?|agreement|split|fold|meta"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d",
    rf"([a-z]+,? )?({_MONTH} \d\d?( [\d:]+ \S+)?,?|\d\d?[ -]{_MONTH})[ -]\d{{4}}",
)
_DATE = rf"({'|'.join(_DAYS)})(,?[t ][\d:.+apmz -]+)?"
_VALUE = re.compile(rf"{_DATE}|[\w.+-]+@[\w-]+(\.[\w-]+)+|https?://\S+|[\da-f-]{{32,}}", re.I)


def is_bookkeeping(column: str, values: list[Any]) -> bool:
    """By its name, or because it holds dates, addresses or hashes."""
    name = fold(re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", column))
    if _ID.fullmatch(name):
        return not CLASS_NAME.search(name) or len(set(map(str, values))) > 0.9 * len(values)
    if name == "comments":  # doccano's are lists; a table's may be the text itself.
        return all(isinstance(value, list) for value in values)
    return bool(_NAME.fullmatch(name)) or all(_VALUE.fullmatch(str(value)) for value in values)
