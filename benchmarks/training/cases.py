"""The work that is timed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
GROUPED_BATCHES = 50
"""How many batches' rows are sorted by length together, however few are timed."""
IN_BFLOAT16 = ("bf16", "autocast")
"""palm's side and the peer's, which run only on a processor with bfloat16."""
LEARNING_RATE, WEIGHT_DECAY, CLIP_NORM = 5e-5, 0.01, 1.0


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    file: str
    reader: dict[str, Any]
    sides: tuple[str, ...]
    heads: dict[str, dict[str, str]] = field(
        default_factory=lambda: {"sentiment": {"type": "classify", "label": "label"}}
    )
    batch_size: int = 32
    warm_up: int = 3
    rounds: int = 5
    steps: int = 10
    """Updates in a round. `warm_up` counts updates too."""
    sentences_per_row: int = 1

    def train_file(self, data: Path, scratch: Path) -> Path:
        """The data set's file, or one whose rows are runs of its sentences."""
        if self.sentences_per_row == 1:
            return data / self.file
        header, *lines = (data / self.file).read_text(encoding="utf-8").splitlines()
        rows = [header]
        for start in range(0, len(lines) - self.sentences_per_row, self.sentences_per_row):
            cells = [line.split("\t") for line in lines[start : start + self.sentences_per_row]]
            rows.append(f"{cells[0][0]}\t{' '.join(text for _, text in cells)}")
        (scratch / "long.tsv").write_text("\n".join(rows) + "\n", encoding="utf-8")
        return scratch / "long.tsv"


CASES = {
    "sst2": Case(
        "SST-2, MiniLM-L6, batch 32",
        MINILM,
        "sst2/train.tsv",
        {"text": "text_a"},
        ("palm", "padded", "grouped", *IN_BFLOAT16),
    ),
    "atis": Case(
        "Joint ATIS, MiniLM-L6, batch 32",
        MINILM,
        "atis/joint/train.jsonl",
        {"text": "tokens"},
        ("palm", "padded", "grouped", "separate", *IN_BFLOAT16),
        {
            "intent": {"type": "classify", "label": "intent"},
            "slots": {"type": "tag", "label": "slots"},
        },
    ),
    "long": Case(
        "Rows of 384 tokens, BERT-base, batch 8",
        "google-bert/bert-base-uncased",
        "sst2/train.tsv",
        {"text": "text_a", "max_length": 384},
        ("palm", "padded"),
        batch_size=8,
        warm_up=1,
        rounds=3,
        steps=1,
        sentences_per_row=40,
    ),
    "multilingual": Case(
        "SST-2, multilingual MiniLM-L12, batch 32",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sst2/train.tsv",
        {"text": "text_a"},
        ("palm", "padded", "bf16"),
        warm_up=2,
        steps=2,
    ),
    "modernbert": Case(
        "SST-2, granite-embedding-small (ModernBERT), batch 32",
        GRANITE,
        "sst2/train.tsv",
        {"text": "text_a"},
        ("palm", "grouped"),
        warm_up=2,
        steps=4,
    ),
    "mpnet": Case(
        "SST-2, all-mpnet-base, batch 32",
        "sentence-transformers/all-mpnet-base-v2",
        "sst2/train.tsv",
        {"text": "text_a"},
        ("palm", "grouped"),
        warm_up=1,
        rounds=3,
        steps=3,
    ),
    "2048": Case(
        "Rows of 2,048 tokens, granite-embedding-small, batch 1",
        GRANITE,
        "sst2/train.tsv",
        {"text": "text_a", "max_length": 2048},
        ("palm", "padded"),
        batch_size=1,
        warm_up=1,
        rounds=3,
        steps=1,
        sentences_per_row=150,
    ),
}
