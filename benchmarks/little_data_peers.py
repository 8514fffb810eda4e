"""What a user with little data could do instead: a linear model on frozen vectors, or SetFit."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import palm
from benchmarks.ledger import Result, timed
from benchmarks.samples import ENCODER, PublicSet, Rows, sentence_vectors
from palm.job.reading import read_job
from palm.job.running import prepare
from palm.model.model import to_tensors
from palm.readers.cells import as_string
from palm.runtime import paddle

STRENGTHS = (1, 10, 100, 1000)
THRESHOLDS = (0.1, 0.2, 0.3, 0.5)
SETFIT_UPDATES = 100


def frozen(public: PublicSet, rows: Rows, draw: int, folder: Path) -> Result:
    """Its regularisation and threshold are the best on the scored rows, which flatters it."""
    if public.text_pair:
        return cosine(public, rows)
    task = public.task("head", rows, folder)
    task["dev"] = public.task("scored", public.held_out(), folder)["train"]
    job = {"backbone": ENCODER, "output": folder / "run", "tasks": {"head": task}}
    trainer = prepare(read_job(job, ["trainer.steps=0"])).trainer
    corpus, key = trainer.tasks["head"].corpus, "tokens" if public.head == "tag" else "pooled"
    assert corpus.train
    known: dict[bytes, np.ndarray] = {}

    def encode(inputs: dict[str, np.ndarray]) -> np.ndarray:
        if (ids := inputs["input_ids"].tobytes()) not in known:
            with trainer.model.mode(training=False), paddle.no_grad():
                vectors = trainer.model.backbone(to_tensors(inputs))[key].numpy()
            known[ids] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
        return known[ids]

    batches = corpus.train.batches(np.arange(len(rows)), limit=32, seed=0, epoch=0)
    pairs = [(encode(batch.inputs), batch.labels["head"]["labels"]) for batch in batches]
    if key == "tokens":
        pairs = [(x[y != palm.IGNORE], y[y != palm.IGNORE]) for x, y in pairs]
    vectors, labels = map(np.concatenate, zip(*pairs, strict=True))
    target: Any = corpus.targets["head"]
    output, scores = next(iter(target.output_attrs)), []
    for strength in STRENGTHS:
        weight, bias = _fit(public.head, vectors, labels, strength, target)

        def run(inputs: Any, heads: Any, weight: Any = weight, bias: Any = bias) -> Any:
            return {"head": {output: encode(inputs) @ weight + bias}}

        predictor = palm.Predictor({"head": trainer.tasks["head"].codec}, run)
        for target.threshold in THRESHOLDS if public.head == "multilabel" else [None]:
            scores.append(predictor.evaluate(task["dev"])["head"][target.metric])
    return {"score": max(scores)}


def cosine(public: PublicSet, rows: Rows) -> Result:
    """The cosine between a pair's texts, encoded apart. A classifier is fitted to it alone."""
    scored = public.held_out()
    both = scored if public.head == "regress" else scored + rows
    vectors = normalize(sentence_vectors([r[key] for r in both for key in ("text", "text_pair")]))
    cosines = (vectors[::2] * vectors[1::2]).sum(axis=1)
    labels, end = [row["label"] for row in both], len(scored)
    if public.head == "regress":
        values = np.array(labels, np.float64)
        return {"score": pearsonr(cosines, values)[0], "spearman": spearmanr(cosines, values)[0]}
    model = LogisticRegression(C=max(STRENGTHS)).fit(cosines[end:, None], labels[end:])
    return {"score": model.score(cosines[:end, None], labels[:end])}


def _fit(head: str, x: np.ndarray, y: np.ndarray, strength: float, target: Any) -> tuple[Any, Any]:
    weight, bias = np.zeros((x.shape[1], len(target.labels))), np.full(len(target.labels), -1e4)
    model = LogisticRegression(C=strength, max_iter=300)
    if head == "multilabel":
        for at, marks in enumerate(y.T):
            model.fit(x, marks)
            weight[:, at], bias[at] = model.coef_[0], model.intercept_[0]
        return weight, bias
    model.fit(x, y)
    bias[model.classes_] = 0
    columns = model.classes_[-len(model.coef_) :]
    weight[:, columns], bias[columns] = model.coef_.T, model.intercept_
    return weight, bias


def setfit(public: PublicSet, rows: Rows, draw: int, folder: Path) -> Result:
    """With a cap on its updates, as all its pairs would take hours. Its head is as `frozen`'s."""
    import torch
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    torch.set_num_threads(1)
    rows, held_out = (
        [row | {"text": as_string(row["text"])} for row in part]
        for part in (rows, public.held_out())
    )
    model = SetFitModel.from_pretrained(ENCODER)
    arguments = TrainingArguments(
        str(folder), max_steps=SETFIT_UPDATES, seed=draw, save_strategy="no", report_to="none"
    )
    _, seconds = timed(Trainer(model, arguments, Dataset.from_list(rows)).train)
    (x, y), (scored, wanted) = (
        (model.encode([row["text"] for row in part]), [row["label"] for row in part])
        for part in (rows, held_out)
    )
    heads = (LogisticRegression(C=strength, max_iter=300).fit(x, y) for strength in STRENGTHS)
    return {"score": max(head.score(scored, wanted) for head in heads), "seconds": seconds}
