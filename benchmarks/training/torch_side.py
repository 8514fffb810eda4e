"""The peer: transformers on PyTorch with fused AdamW, and SDPA where it has that."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.training.cases import CLIP_NORM, LEARNING_RATE, WEIGHT_DECAY, Case
from palm.attrs import IGNORE
from palm.config.machine import thread_count

Rows = list[dict[str, Any]]


class TorchSide:
    """On any side but "padded", the timed rows are sorted by length, so hardly any is padded."""

    def __init__(self, case: Case, scratch: Path, side: str) -> None:
        grouped, self.autocast = side != "padded", side == "autocast"
        torch.set_num_threads(thread_count())
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        given = json.loads((scratch / "batches.json").read_text())
        self.encoder = transformers.AutoModel.from_pretrained(case.model, dtype="float32").train()
        self.encoder.pooler = None
        width = self.encoder.config.hidden_size
        self.heads = {name: torch.nn.Linear(width, n) for name, n in given["classes"].items()}
        layers = [self.encoder, *self.heads.values()]
        self.parameters = [parameter for layer in layers for parameter in layer.parameters()]
        words = self.encoder.get_input_embeddings().weight
        groups: list[dict[str, Any]] = [
            {"params": [one for one in self.parameters if one is not words]},
            {"params": [words], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )
        self.batches = iter([_pad(rows) for rows in _arrange(given["rows"], case, grouped)])

    def train(self, steps: int) -> float:
        tokens = 0
        for batch in islice(self.batches, steps):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
                loss = self._loss(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.parameters, CLIP_NORM, foreach=True)
            self.optimizer.step()
            self.optimizer.zero_grad()
            tokens += int(batch["mask"].sum())
        return tokens

    def _loss(self, batch: dict[str, Any]) -> Any:
        mask, losses = batch["mask"], []
        vectors = self.encoder(input_ids=batch["ids"], attention_mask=mask).last_hidden_state
        for name, head in self.heads.items():
            features = vectors
            if batch[name].ndim == 1:
                features = (vectors * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            logits = head(F.dropout(features, 0.1)).flatten(0, -2)
            losses.append(F.cross_entropy(logits, batch[name].flatten(), ignore_index=IGNORE))
        return torch.stack(losses).sum()


def _arrange(rows: Rows, case: Case, grouped: bool) -> list[Rows]:
    def cut(rows: Rows) -> list[Rows]:
        return [rows[at : at + case.batch_size] for at in range(0, len(rows), case.batch_size)]

    if not grouped:
        return cut(rows)
    timed = case.warm_up * case.batch_size
    batches = cut(sorted(rows[timed:], key=lambda row: len(row["ids"])))
    count = case.rounds * case.steps
    batches = [batches[int((n + 0.5) * len(batches) / count)] for n in range(count)]
    # Dealt out like cards, so that every round has short batches and long ones.
    return cut(rows[:timed]) + [b for n in range(case.rounds) for b in batches[n :: case.rounds]]


def _pad(rows: Rows) -> dict[str, Any]:
    batch = {}
    for name in rows[0]:
        values = [torch.tensor(row[name]) for row in rows]
        filler = 0 if name == "ids" else IGNORE
        batch[name] = pad_sequence(values, True, filler) if values[0].ndim else torch.stack(values)
    batch["mask"] = pad_sequence([torch.ones(len(row["ids"])).long() for row in rows], True)
    return batch
