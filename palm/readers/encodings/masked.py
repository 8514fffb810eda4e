"""Text with some tokens hidden: the same ones for evaluation, fresh ones in each epoch."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from palm.attrs import IGNORE, TOKEN_IDS, Arrays
from palm.data.example import Example, Window
from palm.errors import PalmError
from palm.readers.cells import as_string
from palm.readers.encodings.encoding import Client, Encoding, Texts
from palm.readers.tokenizers.tokenizer import Tokenizer

HIDDEN = "hidden_ids"


class MaskedEncoding(Encoding):
    name = "masked"
    purpose = "fills in the masked tokens of one text"
    takes = ("mask_rate",)
    alone = "masks tokens of the input"
    extras = {HIDDEN: TOKEN_IDS}
    hidden = (HIDDEN,)

    def __init__(
        self,
        tokenizer: Tokenizer,
        targets: Mapping[str, Client],
        max_length: int,
        mask_rate: float = 0.15,
    ) -> None:
        super().__init__(tokenizer, targets, max_length)
        if tokenizer.mask_id is None:
            raise PalmError("An mlm head needs a tokenizer with a [MASK] or <mask> token.")
        self.mask_id = tokenizer.mask_id
        self.mask_rate = mask_rate
        self._ordinary = np.ones(tokenizer.vocab_size, bool)
        self._ordinary[list(tokenizer.special_ids)] = False
        self._replacements = np.flatnonzero(self._ordinary)

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        template = self.tokenizer.single
        room, first = self.max_length - template.size, template.start()
        strings = [as_string(one.first) for one in texts]
        encoded = self.tokenizer.ids_with_offsets(strings)
        examples = []
        for one, text, (ids, offsets) in zip(texts, strings, encoded, strict=True):
            example = Example(one.row, [], text, length=len(ids) + template.size)
            given = self.mask_id in ids
            seed = zlib.crc32(text.encode(errors="replace"))
            for start in range(0, len(ids) or 1, room):
                window = template.fill(ids[start : start + room])
                window.extra[HIDDEN] = [IGNORE] * len(window.ids)
                if not given:
                    self._hide(window, seed + (start << 32))
                masked = [at for at, token in enumerate(window.ids) if token == self.mask_id]
                example.fills += [offsets[start + at - first] for at in masked]
                example.windows.append(window)
            examples.append(example)
        return examples

    def redraw(self, inputs: Arrays, windows: np.ndarray, *, seed: int, epoch: int) -> None:
        """Mask a padded batch anew. Of the chosen tokens, 10% become a random one and 10% stay.

        The draw hangs on each window's index alone, and so not on what it is batched with.
        """
        ids = np.where(inputs[HIDDEN] == IGNORE, inputs["input_ids"], inputs[HIDDEN])
        run = _scramble(_scramble(np.array([seed % 2**64], np.uint64)) + np.uint64(epoch))
        positions = np.arange(ids.shape[1], dtype=np.uint64)
        order = _scramble(_scramble(run + windows.astype(np.uint64))[:, None] + positions)
        free = self._ordinary[ids] & (inputs["attention_mask"] == 1)
        order[~free] = np.iinfo(np.uint64).max
        counts = np.maximum(1, np.rint(self.mask_rate * free.sum(axis=1)))
        chosen = free & (order.argsort(axis=1).argsort(axis=1) < counts[:, None])

        inputs[HIDDEN] = np.where(chosen, ids, IGNORE)
        draw = (_scramble(order[chosen]) >> np.uint64(1)).astype(np.int64)
        random = self._replacements[draw // 10 % len(self._replacements)]
        ids[chosen] = np.select(
            [draw % 10 == 0, draw % 10 == 1], [ids[chosen], random], self.mask_id
        )
        inputs["input_ids"] = ids

    def _hide(self, window: Window, seed: int) -> None:
        special = self.tokenizer.special_ids
        free = [at for at, token in enumerate(window.ids) if token not in special]
        for _ in range(max(1, round(self.mask_rate * len(free))) if free else 0):
            # Knuth's generator: seeding Python's own would cost more than tokenising the row.
            seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
            at = free.pop((seed >> 32) % len(free))
            window.extra[HIDDEN][at], window.ids[at] = window.ids[at], self.mask_id


def _scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64: neighbouring numbers give unrelated ones."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
