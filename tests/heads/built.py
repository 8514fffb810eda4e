"""Each built-in head on a stand-in backbone, with random batches for it."""

from types import SimpleNamespace

import numpy as np

from palm.attrs import IGNORE
from palm.backbones.backbone import Backbone
from palm.heads import Classify, MaskedLM, Match, MultiLabel, Regress, Span, Tag
from palm.runtime import paddle, seed
from palm.targets import Classes, LabelSets, Matches, Tags

WIDTH, WORDS, MASK = 8, 11, 4
TAGS = ["O", "B-x", "I-x"]
MAKERS = {
    "classify": lambda: Classify(Classes("y", TAGS)),
    "weighted": lambda: Classify(
        Classes("y", TAGS), class_weights={"O": 3}, label_smoothing=0.1, activation="tanh"
    ),
    "multilabel": lambda: MultiLabel(LabelSets("y", TAGS)),
    "regress": Regress,
    "match": lambda: Match(Matches("y", TAGS)),
    "pairwise": lambda: Match(pairwise=True),
    "tag": lambda: Tag(Tags("y", TAGS)),
    "crf": lambda: Tag(Tags("y", TAGS), crf=True),
    "span": Span,
    "mlm": MaskedLM,
}


class Sized(Backbone):
    hidden_size = WIDTH

    def __init__(self, vocab_size):
        super().__init__()


def build(head, scramble=True):
    seed(0)
    head.target.tokenizer = SimpleNamespace(mask_id=MASK, token=str)
    head.target.settle()
    head.build(Sized(vocab_size=WORDS))
    for parameter in head.parameters() if scramble else ():
        parameter.set_value(paddle.randn(parameter.shape) / 2)
    head.eval()
    return head


def batch(head, rows=4, length=6):
    """The head's inputs and labels, as arrays. Every other row ends in two padded positions."""
    random = np.random.default_rng(rows)
    mask = np.ones((rows, length), np.int64)
    mask[1::2, -2:] = 0
    chosen = (random.random(mask.shape) < 0.6) & (mask == 1)
    features = {
        "tokens": np.float32(random.normal(size=(rows, length, WIDTH))),
        "pooled": np.float32(random.normal(size=(rows, WIDTH))),
        "embedding_table": np.float32(np.random.default_rng(0).normal(size=(WORDS, WIDTH))),
        "mask": mask,
        "input_ids": np.where(chosen, MASK, 1),
    }
    labels = {}
    if isinstance(head, MaskedLM):
        labels["hidden_ids"] = np.where(chosen, random.integers(0, WORDS, mask.shape), IGNORE)
    for name, attr in head.target.label_attrs.items():
        shape = [{"batch": rows, "tokens": length}.get(axis, axis) for axis in attr.shape]
        labels[name] = random.integers(0, 2 + (attr.dtype == "int64"), shape).astype(attr.dtype)
    if isinstance(head, Tag):
        labels["labels"][~chosen] = IGNORE
    if getattr(head, "pairwise", False):
        labels["labels"] = 1 - np.arange(rows) % 2
    return {name: features[name] for name in head.inputs}, labels


def tensors(arrays):
    return {name: paddle.to_tensor(array) for name, array in arrays.items()}


def loss_of(head, inputs, labels):
    return head.loss(head(tensors(inputs)), tensors(labels))


def gradients(head, loss):
    head.clear_gradients(set_to_zero=False)
    loss.backward()
    return np.concatenate([parameter.grad.numpy().ravel() for parameter in head.parameters()])
