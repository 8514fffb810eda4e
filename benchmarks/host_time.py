"""The host's time for an update, beside transformers on PyTorch. It takes half a minute.

    python -m benchmarks.host_time [--rounds 5]

An accelerator finishes a small encoder's kernels sooner than the host can launch them. So the
tensors here are too small to matter, and what is left is the time to ask for the work. Both sides
train a BERT with a class and a tag head on one thread, with dropout, clipping and AdamW. They take
turns, and each is timed in CPU seconds. palm's layer norm is the one call that it is on an
accelerator, without the two more that guard `paddle.grad` against a fault of the CPU's kernel.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import palm

WIDTH, HEADS, ROWS, WORDS, UPDATES = 8, 2, 2, 20, 20
LENGTHS = (3, 5)

Update = Callable[[], object]


def palm_update(layers: int, folder: Path) -> Update:
    """Through the trainer, which also cuts the batch and reads the losses."""
    words = [f"w{number}" for number in range(WORDS - 4)]
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words]))
    rows = [
        {"tokens": words[:count], "class": f"c{count}", "tags": ["B-x"] + ["O"] * (count - 1)}
        for count in LENGTHS * 50
    ]
    reader = palm.Reader(palm.Tokenizer.load(folder / "vocab.txt"), text="tokens", max_length=16)
    heads = {"class": palm.Classify("class"), "tags": palm.Tag("tags")}
    backbone = palm.Transformer(
        vocab_size=WORDS, hidden_size=WIDTH, layers=layers, attention_heads=HEADS, max_positions=16
    )
    task = palm.Task("task", reader, heads, train=rows)
    settings = {"kernels": "plain", "device": "cpu", "threads": 1, "clip_norm": 1e-3}
    return (
        palm.Trainer(backbone, task, steps=10_000, batch_size=ROWS, **settings).updates().__next__
    )


def torch_update(layers: int) -> Update:
    """A bare loop with SDPA, fused AdamW and a schedule, on a batch whose arrays are ready."""
    import torch
    import transformers

    torch.set_num_threads(1)
    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        num_hidden_layers=layers,
        num_attention_heads=HEADS,
        intermediate_size=4 * WIDTH,
        max_position_embeddings=16,
    )
    encoder = transformers.BertModel(config, add_pooling_layer=False).train()
    classify, tag = (
        torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(WIDTH, 2)) for _ in "ct"
    )
    parameters = [one for layer in (encoder, classify, tag) for one in layer.parameters()]
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 1000, 10_000)
    real = (np.arange(max(LENGTHS) + 2) < np.array(LENGTHS)[:, None] + 2).astype(np.int64)
    batch = real * 5, real, np.arange(ROWS), (real - 1) * 100
    cross_entropy = torch.nn.functional.cross_entropy

    def update() -> float:
        ids, mask, classes, tags = map(torch.tensor, batch)
        tokens = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        loss = cross_entropy(classify(pooled), classes)
        loss = loss + cross_entropy(tag(tokens).flatten(0, 1), tags.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1e-3, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return float(loss.item())

    return update


def milliseconds(update: Update) -> float:
    started = time.process_time()
    for _ in range(UPDATES):
        update()
    return 1000 * (time.process_time() - started) / UPDATES


@patch("palm.kernels.plain.on_cpu", lambda: False)
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print("| Layers | palm, ms | transformers, ms | Ratio |\n| ---: | ---: | ---: | ---: |")
    for layers in (2, 6, 12):
        with TemporaryDirectory() as folder:
            sides = palm_update(layers, Path(folder)), torch_update(layers)
            _, *timed = [[milliseconds(side) for side in sides] for _ in range(1 + rounds)]
        ours, theirs = map(statistics.median, zip(*timed, strict=True))
        print(f"| {layers} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
