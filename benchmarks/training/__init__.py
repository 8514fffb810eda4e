"""Training speed and memory of palm beside transformers on PyTorch. See docs/benchmarks.md."""
