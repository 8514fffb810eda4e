"""What one local and one global layer of ModernBERT cost, forward and back, as a row grows.

PALM_THREADS=1 python -m benchmarks.long_rows
"""

import resource
from itertools import product
from multiprocessing import get_context

import palm
from benchmarks.ledger import timed
from palm.kernels import choose_kernels
from palm.runtime import paddle

LENGTHS = (512, 2048, 8192)
REACHES = {"local": 64, "global": 0}
_LONGEST_PLAIN_GLOBAL = 2048
"""At 8,192 tokens each copy of the scores would be 3 GB."""


def cost(kernels: str, reach: int, length: int) -> str:
    """A layer of granite-embedding-small's sizes. The second pass is timed."""
    encoder = palm.Transformer(
        vocab_size=8,
        hidden_size=384,
        layers=1,
        attention_heads=12,
        max_positions=length,
        dropout=0.0,
        family="modernbert",
        family_options={"reaches": [reach], "rotary_bases": [10_000.0]},
    )
    encoder.use_kernels(choose_kernels(kernels))

    def train(tokens: int) -> None:
        ids = paddle.randint(1, 8, [1, tokens])
        encoder({"input_ids": ids, "attention_mask": ids.clip(max=1)})["pooled"].sum().backward()

    train(1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    train(length)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return f"{timed(train, length)[1]:.2f} s, {megabytes:,.0f} MB"


def main() -> None:
    print("| Kernels | Layer |", " | ".join(f"{length:,} tokens" for length in LENGTHS), "|")
    # A process for each cell, as the peak of memory never falls.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for kernels, (layer, reach) in product(("fused", "plain"), REACHES.items()):
            cells = [
                pool.apply(cost, (kernels, reach, length))
                if kernels == "fused" or reach or length <= _LONGEST_PLAIN_GLOBAL
                else ""
                for length in LENGTHS
            ]
            print(f"| `{kernels}` | {layer} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
