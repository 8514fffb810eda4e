"""The tokens that the reader hid."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from palm.attrs import BATCH, IGNORE, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.errors import PalmError
from palm.readers.encodings.masked import HIDDEN, MaskedEncoding
from palm.readers.reader import Reader
from palm.targets.metrics import share
from palm.targets.mistakes import CONTEXT, Mistake, around
from palm.targets.options import check_count
from palm.targets.readout import Readout
from palm.targets.target import Prediction, Target


class MaskedTokens(Target):
    """The gold is the hidden ids, in order. A loss finds them in the reader's `hidden_ids`."""

    encoding = MaskedEncoding
    hub_task = "fill-mask"
    baseline_rule = "always answering the commonest token"
    mistake_size = "confidence"

    def __init__(self, label: str | None = None, top_k: int = 5) -> None:
        if label is not None:
            raise PalmError(
                f"An mlm head learns from the text alone, but `label` is {label!r}. Remove it; "
                "`reader.text` names the column of the text."
            )
        super().__init__(None)
        self.top_k = check_count("top_k", top_k)

    def options(self) -> dict[str, Any]:
        return {**super().options(), "top_k": self.top_k}

    @property
    def label_attrs(self) -> Attrs:
        return {}

    @property
    def output_attrs(self) -> Attrs:
        shape = (BATCH, TOKENS, self.top_k)
        return {"top_ids": Attr(shape, "int64"), "top_scores": Attr(shape)}

    def gold(self, example: Example) -> list[int] | None:
        hidden = (window.extra[HIDDEN] for window in example.windows)
        return [token for tokens in hidden for token in tokens if token != IGNORE] or None

    def encode(self, gold: list[int], example: Example) -> list[Arrays]:
        return []

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        mask_id = self.tokenizer.mask_id
        candidates = [
            [
                {"token": self.tokenizer.token(token), "id": token, "score": score}
                for token, score in zip(
                    output["top_ids"][at].tolist(), output["top_scores"][at].tolist(), strict=True
                )
            ]
            for window, output in zip(example.windows, outputs, strict=True)
            for at, given in enumerate(window.ids)
            if given == mask_id
        ]
        fills = zip(example.fills, candidates, strict=True)
        return {"fills": [{"start": s, "end": e, "candidates": best} for (s, e), best in fills]}

    def answer_scores(self, answer: Prediction) -> list[float]:
        return [fill["candidates"][0]["score"] for fill in answer.get("fills", ())]

    def readout(self) -> Readout:
        return Readout(squash="softmax")

    def baseline_answers(self, golds: Sequence[list[int]]) -> list[Prediction]:
        [(token, _)] = Counter(token for gold in golds for token in gold).most_common(1)
        return [{"fills": [{"candidates": [{"id": token}]}] * len(gold)} for gold in golds]

    def score(
        self, golds: Sequence[list[int]], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        right = sum(
            fill["candidates"][0]["id"] == token
            for gold, prediction in zip(golds, predictions, strict=True)
            for token, fill in zip(gold, prediction["fills"], strict=True)
        )
        return {"accuracy": share(right, sum(map(len, golds)))}

    def find_mistakes(
        self, gold: list[int], answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        for token, fill in zip(gold, answer["fills"], strict=True):
            if (best := fill["candidates"][0])["id"] != token:
                start, end = fill["start"], fill["end"]
                before = around(example.text, start, after=0)
                text = f"{before}____{example.text[end : end + 2 * CONTEXT]}"
                yield Mistake(
                    best["score"], [text], [reader.tokenizer.token(token)], [best["token"]]
                )

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        return [{"text": text} for text in texts]
