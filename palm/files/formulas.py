"""Keeping a spreadsheet from running a cell of CSV as a formula, and undoing that on reading."""

import re

_NEGATIVE_NUMBER = r"-[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?\Z"
_AT_START = rf"(?!{_NEGATIVE_NUMBER})(?:[\t\r\n]|[^\S\t\r\n]*[=+@-])"
# A spreadsheet that expects another delimiter ignores our quotes and starts a cell after that one.
# There a bare sign, as of a bullet point, is left alone: it takes a call or a link to do harm.
_DELIMITERS = r",;\t\r\n"
_INSIDE = rf'"* *(?:=|[+@-][^{_DELIMITERS}(|]*[(|])'
_NEEDS_ESCAPE = re.compile(rf"\A(?='*{_AT_START})|(?<=[{_DELIMITERS}])(?='*{_INSIDE})")
_ESCAPE = re.compile(rf"\A'(?='*{_AT_START})|(?<=[{_DELIMITERS}])'(?='*{_INSIDE})")


def escape_formulas(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet could take for a formula."""
    return _NEEDS_ESCAPE.sub("'", cell)


def unescape_formulas(cell: str) -> str:
    """The cell that `escape_formulas` was given."""
    return _ESCAPE.sub("", cell)
