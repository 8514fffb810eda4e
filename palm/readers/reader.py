"""From a data file to rows, from rows to examples, and from their windows to a padded batch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from palm.attrs import IGNORE, TEXT_INPUTS, Arrays, Attrs
from palm.data.example import Example, Window
from palm.data.padding import padded
from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.plugins import Component
from palm.readers import cells
from palm.readers.encodings import choose_encoding
from palm.readers.encodings.encoding import Client, Encoding, Texts
from palm.readers.encodings.text import TextEncoding
from palm.readers.formats import read_rows
from palm.readers.formats.options import Options
from palm.readers.formats.shapes import AS_WRITTEN, reshape
from palm.readers.tokenizers.tokenizer import Template, Tokenizer

_LAYOUT_KEYS = ("window", "stride", "pair_prefix", "max_question_length", "mask_rate")
"""Those that only some encodings take."""


class Reader(Component):
    """Reads one task's rows, the same way for training, evaluation and serving.

    A plug-in for another kind of file overrides `rows`.
    """

    _unsaved = ("tokenizer",)

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        text: str | None = None,
        text_pair: str | None = None,
        bi_encoder: bool | None = None,
        max_length: int | None = None,
        window: int | None = None,
        stride: int | None = None,
        truncate: bool | None = None,
        prefix: str | None = None,
        pair_prefix: str | None = None,
        max_question_length: int | None = None,
        mask_rate: float | None = None,
        format: str | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        quoting: bool | None = None,
        header_line: int | None = None,
        decimal: str | None = None,
        shape: str | None = None,
        marks: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.text = text
        self.text_pair = text_pair
        self.ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())
        """Columns that look as if they should be read, and are left out on purpose."""
        self.targets: Mapping[str, Any] = {}
        self._set = _given(
            bi_encoder=bi_encoder,
            max_length=max_length,
            window=window,
            stride=stride,
            truncate=truncate,
            prefix=prefix,
            pair_prefix=pair_prefix,
            max_question_length=max_question_length,
            mask_rate=mask_rate,
        )
        self._keys = dict(self._set)
        """The keys that shape a window: those that were `_set`, and those chosen since."""
        self._file_options = _given(
            format=format,
            columns=columns,
            encoding=encoding,
            delimiter=delimiter,
            quoting=quoting,
            header_line=header_line,
            decimal=decimal,
            shape=shape,
            marks=marks,
        )
        for key, value in self._set.items():
            _check_key(key, value)
        self._needs_pair = False
        self.encoder = self._make_encoder(TextEncoding, {}, {})

    @property
    def max_length(self) -> int:
        return self.encoder.max_length

    @property
    def bi_encoder(self) -> bool:
        """Whether the two texts of a pair are encoded apart, and heads compare their vectors."""
        return bool(self._keys.get("bi_encoder"))

    @property
    def truncate(self) -> bool:
        """Whether heads on a whole text read only its first window."""
        return bool(self._keys.get("truncate"))

    @property
    def prefix(self) -> str:
        """What stands before the text in every window."""
        return str(self._keys.get("prefix", ""))

    @property
    def pair_prefix(self) -> str:
        """The same for a second text that has windows of its own."""
        return str(self._keys.get("pair_prefix", self.prefix))

    @property
    def outputs(self) -> Attrs:
        """The arrays that `pad` gives."""
        return {**TEXT_INPUTS, **self.encoder.extras}

    @property
    def joined_pair(self) -> str | None:
        """`text_pair`, if it is answered together with the first text, so every row needs it."""
        return None if self.encoder.apart else self.text_pair

    def options(self) -> dict[str, Any]:
        resolved = _given(text=self.text, text_pair=self.text_pair, max_length=self.max_length)
        chosen = {key: value for key, value in self._keys.items() if self.is_open(key)}
        options = super().options() | chosen | resolved
        return {k: v for k, v in options.items() if v or k not in ("truncate", "prefix")}

    def is_open(self, key: str) -> bool:
        """Whether it was made without this key of its windows."""
        return key not in self._set

    def choose(self, **keys: int | str) -> None:
        """Set those of these keys that are open, once the reader has its targets."""
        self._keys = self._keys | keys | self._set
        self.bind(self.targets)

    def forget_choices(self) -> None:
        """Before other data is read with it."""
        self._keys = dict(self._set)

    def bind(self, targets: Mapping[str, Client]) -> None:
        """Take on the targets of a task's heads, which decide how its rows are encoded."""
        for target in targets.values():
            target.expect_texts(pair=self.text_pair is not None)
        kind = choose_encoding(targets)
        for head, target in targets.items():
            if self.bi_encoder and not (target.compares_vectors and "text_pair" in kind.takes):
                raise PalmError(
                    f"`reader.bi_encoder` is for regress, classify and match heads, and {head!r} "
                    "is none. Remove the key, or give that head a task of its own."
                )
            target.bi_encoder = self.bi_encoder
        layout = {key: self._keys[key] for key in _LAYOUT_KEYS if key in self._keys}
        for key in _given(text_pair=self.text_pair, prefix=self.prefix or None, **layout):
            if key not in kind.takes and (key != "prefix" or kind.hidden):
                raise PalmError(
                    f"`reader.{key}` has no effect on a task that {kind.purpose}. Remove it."
                )
        paired = [head for head, target in targets.items() if target.paired]
        if paired and "text_pair" not in kind.takes:
            raise PalmError(
                f"The head {paired[0]!r} reads a pair of texts, so it cannot be in a task that "
                f"{kind.purpose}. Give it a task of its own."
            )
        self._needs_pair = kind.needs_pair or bool(paired) or self.bi_encoder
        self.encoder = self._make_encoder(kind, targets, layout)
        self.encoder.splits_pairs = self.bi_encoder
        self.encoder.together = kind.together * (1 + self.bi_encoder)
        can_pool = any(target.window_pooling for target in targets.values())
        self.encoder.pools = can_pool and not self.truncate
        self.targets = targets
        for target in targets.values():
            target.tokenizer = self.tokenizer

    def rows(self, source: Source, *, keep_blank: bool = False) -> Iterator[Row]:
        """The rows of the file `source.name`, one at a time."""
        return read_rows(source, **self._reading_keys(), keep_blank=keep_blank)

    def _reading_keys(self) -> dict[str, Any]:
        expect = [name for name in (self.text, self.text_pair, *self._label_columns()) if name]
        keys: dict[str, Any] = {"single": single_label_columns(self.targets.values())}
        if type(self).rows is not Reader.rows:  # A plug-in converts the file's rows itself.
            keys = {"shape": AS_WRITTEN}
        return {**keys, **self._file_options, "expect": expect}

    def reshape(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Rows from memory, with their labels read as a file's would be."""
        return reshape(rows, Options(**self._reading_keys()))

    def resolve(self, row: Row) -> None:
        """Name for good the text columns that were left unnamed, from a training row."""
        # No stand-ins here: a misspelt name must not train on another column.
        for key, name in _given(text=self.text, text_pair=self.text_pair).items():
            if row.column(name) is None:
                raise row.missing(name, f"reader.{key}")
        first, second = self._required_columns(row)
        self.text = self.text or first
        self.text_pair = self.text_pair or second

    def accepts(self, row: Row) -> bool:
        """Whether the row has the texts that this reader reads."""
        first, second = self._columns(row)
        return first is not None and (second is not None or not self._reads_pair)

    def encode(self, rows: Sequence[Row]) -> list[Example]:
        texts = []
        for row in rows:
            first, second = self._required_columns(row)
            pair = None if second is None else cells.read_text(row, second)
            texts.append(Texts(row, cells.read_text(row, first), pair))
        examples = self.encoder.encode(texts)
        for example in filter(self._is_mostly_unknown, examples):
            example.row.note("rows of which most tokens are not in the backbone's vocabulary")
        return examples

    def pad(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """One batch, as wide as its longest window."""
        # Nothing to pad, and a lone row's latency counts.
        if len(windows) == 1 and self.outputs == TEXT_INPUTS:
            ids, types = windows[0].ids, windows[0].types
            rows = np.array([[1] * len(ids), ids, types], np.int64)
            return {"attention_mask": rows[:1], "input_ids": rows[1:2], "token_type_ids": rows[2:]}
        lengths = np.array([len(window.ids) for window in windows], np.int64)
        real = np.arange(lengths.max(initial=0)) < lengths[:, None]
        return self.spread(self.flatten(windows), real)

    def spread(self, flat: Arrays, real: np.ndarray) -> Arrays:
        """The batch of what `flatten` gives, whose tokens lie where the mask `real` is true."""
        attrs, batch = self.outputs, {"attention_mask": real.astype(np.int64)}
        for name, values in flat.items():
            batch[name] = padded(values, real, attrs[name].dtype, self.padding(name))
        return batch

    def flatten(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Each input but the mask, with the windows' values end to end."""
        attrs = {name: attr for name, attr in self.outputs.items() if name != "attention_mask"}
        values: dict[str, list[int]] = {name: [] for name in attrs}
        extras = [name for name in attrs if name not in TEXT_INPUTS]
        for window in windows:
            values["input_ids"] += window.ids
            values["token_type_ids"] += window.types
            for name in extras:
                if len(window.extra.get(name, ())) != len(window.ids):
                    raise PalmError(
                        f"The reader declares {name!r} in its `outputs`, so each window's `extra` "
                        "must give it a value for every token."
                    )
                values[name] += window.extra[name]
        return {name: np.fromiter(values[name], attr.dtype) for name, attr in attrs.items()}

    def padding(self, name: str) -> int:
        """What an input holds beyond the end of a window."""
        if name == "input_ids":
            return self.tokenizer.pad_id
        return IGNORE if name in self.encoder.hidden else 0

    @property
    def _reads_pair(self) -> bool:
        return self._needs_pair or self.joined_pair is not None

    def _template_for(self, kind: type[Encoding], tokenizer: Tokenizer) -> Template:
        joined = not kind.apart and (self._needs_pair or self.text_pair is not None)
        return tokenizer.pair if joined and not self.bi_encoder else tokenizer.single

    def _make_encoder(
        self, kind: type[Encoding], targets: Mapping[str, Client], layout: Mapping[str, Any]
    ) -> Encoding:
        tokenizer = self.tokenizer.with_prefix(self.prefix)
        length = self._keys.get("max_length", kind.default_length)
        if self.is_open("max_length"):
            length = max(length, layout.get("window", 0))
        elif layout.get("window", 0) > length:
            raise PalmError(f"`reader.window` is {layout['window']}, over `max_length`. Lower it.")
        sizes = {"max_length": length, "window": layout.get("window", length)}
        templates = [self._template_for(kind, tokenizer)]
        templates += [self.tokenizer.with_prefix(self.pair_prefix).single] * kind.apart
        for (key, size), template in product(sizes.items(), templates):
            if size < (least := template.size + len(template.text_types)):
                prefix = " and prefix" * bool(self.prefix or self.pair_prefix)
                raise PalmError(
                    f"`reader.{key}` is {size}, which leaves no room for text beside the "
                    f"{template.size} special{prefix} tokens. It must be at least {least}."
                )
        return kind(tokenizer, targets, length, **layout)

    def _is_mostly_unknown(self, example: Example) -> bool:
        if not (unknown := sum(one.ids.count(self.tokenizer.unk_id) for one in example.windows)):
            return False
        specials = self._template_for(type(self.encoder), self.encoder.tokenizer).size
        return 2 * unknown > sum(len(one.ids) - specials for one in example.windows)

    def _label_columns(self) -> list[str]:
        return [target.label for target in self.targets.values() if target.label]

    def _columns(self, row: Row) -> tuple[str | None, str | None]:
        """The row's own names for the two texts. `text` and `text_pair` always stand in."""
        if self.text is not None:
            first = row.column(self.text) or row.column("text")
        else:
            taken = [self.text_pair, *self._label_columns()]
            names = self.encoder.text_columns(row)
            first = cells.first_column(row, names, taken) or cells.only_column(row, taken)
        second = None
        if self.text_pair is not None:
            second = row.column(self.text_pair) or row.column("text_pair")
        elif self._needs_pair:
            taken = [first, *self._label_columns()]
            second = cells.first_column(row, self.encoder.pair_columns, taken)
        # A stand-in is no use where the reader already reads that column as its other text.
        if first == second and self.text != self.text_pair:
            return None, second
        return first, second

    def _required_columns(self, row: Row) -> tuple[str, str | None]:
        first, second = self._columns(row)
        if first is None:
            raise _absent(row, self.text, "text", "the text")
        if second is None and self._reads_pair:
            raise _absent(row, self.text_pair, "text_pair", "the second text")
        return first, second


def single_label_columns(targets: Collection[Any]) -> list[str]:
    """The columns from which every head that reads them takes one label for a row."""
    others = {t.label for t in targets if not getattr(t, "exclusive_labels", True)}
    by_row = {t.label for t in targets if getattr(t, "label_unit", None) == "rows"}
    return sorted(filter(None, by_row - others))


def _check_key(key: str, value: Any) -> None:
    if key in ("truncate", "bi_encoder"):
        is_right, wanted = isinstance(value, bool), "true or false"
    elif key.endswith("prefix"):
        is_right, wanted = isinstance(value, str), "a text"
    elif key == "mask_rate":
        is_right = isinstance(value, int | float) and 0 < value <= 1
        wanted = "above 0 and at most 1"
    else:
        is_right, wanted = type(value) is int and value >= 1, "a whole number from 1 up"
    if not is_right:
        raise PalmError(f"`reader.{key}` must be {wanted}, not {value!r}.")


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _absent(row: Row, name: str | None, key: str, what: str) -> PalmError:
    if name is not None:
        return row.missing(name, f"reader.{key}")
    return row.error(
        f"it is not clear which column holds {what}. The columns are: "
        f"{', '.join(map(str, row)) or 'none'}. Name it with `reader.{key}`."
    )
