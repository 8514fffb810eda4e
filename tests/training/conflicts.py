"""What the tests of affinity and of PCGrad share."""

import numpy as np

import palm
from tests import tiny


def encoder(gradients):
    parts = [np.asarray(g).ravel() for n, g in gradients.items() if n.startswith("backbone.")]
    return np.concatenate(parts).astype(np.float64)


def contradicting(folder):
    """Heads on one set of parameters, whose labels are each other's opposites."""
    other = {"positive": "negative", "negative": "positive"}
    rows = [{**row, "irony": other[row["mood"]]} for row in tiny.rows(28)]
    tiny.write_rows(tiny.write_files(folder) / "irony.jsonl", rows)
    mood = palm.Classify("mood", dropout=0.0)
    return mood, palm.Shared(mood, "irony")
