"""The backbone, readers, heads and optimizer that a job's keys describe."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm import backbone, head, reader
from paddlepalm.bridge.declarations import Arrays
from paddlepalm.bridge.notices import no_effect
from paddlepalm.jobs.config import BACKBONES, READERS, OldJob, OldTask
from paddlepalm.jobs.custom import JobHead, JobReader, find_class
from paddlepalm.lr_sched import TriangularSchedualer, WarmupSchedualer
from paddlepalm.optimizer import Adam


def make_backbone(job: OldJob, *, pairwise: bool, training: bool) -> Any:
    name = job.keys.text("backbone")
    config = {**job.backbone, "is_pairwise": pairwise}
    if name not in BACKBONES:
        cls = find_class("backbone", name, BACKBONES, job.keys.at("backbone"))
        return cls(config, _phase(training))
    cls = backbone.BERT if name == "bert" else backbone.ERNIE
    return cls.from_config(config, _phase(training))


def make_reader(job: OldJob, task: OldTask, encoder: Any, *, training: bool) -> Any:
    keys, name = task.keys, task.keys.text("reader")
    size = keys.whole("batch_size")
    size = size if training else keys.whole("pred_batch_size", size)
    if name not in READERS:
        cls = find_class("reader", name, READERS, keys.at("reader"))
        return JobReader(cls(_config(job, task), _phase(training)), size)
    options: dict[str, Any] = {
        "vocab_path": keys.text("vocab_path"),
        "max_len": keys.whole("max_seq_len"),
        "lang": "cn" if keys.flag("for_cn", False) else "en",
        "seed": keys.whole("seed", 0, least=0),
        "do_lower_case": task.lowercase,
        "phase": _phase(training),
    }
    if name == "match":
        options["learning_strategy"] = "pairwise" if task.pairwise else "pointwise"
    elif name == "ner":
        options["label_map_config"] = keys.text("label_map_config")
    elif name == "mrc":
        options |= {key: keys.whole(key) for key in ("max_query_len", "doc_stride")}
        options["remove_noanswer"] = keys.flag("remove_noanswer", True)
    made = _READERS[name](**options)
    # A job's readers give all that they have, as custom paradigms cannot register.
    made.register_with(encoder)
    for extra in ("position_ids", "segment_ids", "task_ids", "input_mask"):
        made.require_attr(extra)
    file = keys.text("train_file" if training else "pred_file")
    made.load_data(file, size, shuffle_train=keys.flag("shuffle", True))
    return made


def make_head(job: OldJob, task: OldTask, *, training: bool) -> Any:
    keys, name, phase = task.keys, task.keys.text("paradigm"), _phase(training)
    if name not in READERS:
        cls = find_class("task_paradigm", name, READERS, keys.at("paradigm"))
        return JobHead(cls(_config(job, task), phase, dict(job.backbone)))
    width = job.backbone.whole("hidden_size")
    if name == "mrc":
        return head.MRC(
            keys.whole("max_query_len"),
            width,
            verbose=keys.flag("verbose", False),
            with_negative=keys.flag("with_negative", False),
            max_ans_len=keys.get("max_answer_len"),
            null_score_diff_threshold=keys.get("null_score_diff_threshold", 0.0),
            n_best_size=keys.whole("n_best_size", 20),
            phase=phase,
        )
    scale = keys.amount("initializer_range", job.backbone.get("initializer_range", 0.02))
    options: dict[str, Any] = {
        "input_dim": width,
        "dropout_prob": keys.amount("dropout_prob", job.backbone.get("hidden_dropout_prob", 0.0)),
        "param_initializer_range": scale,
        "phase": phase,
    }
    if name == "cls":
        return _Classify(keys.whole("n_classes"), **options)
    if name == "mlm":
        words, activation = job.backbone.whole("vocab_size"), job.backbone.text("hidden_act")
        return head.MaskLM(vocab_size=words, hidden_act=activation, **options)
    if name == "match":
        options["learning_strategy"] = "pairwise" if task.pairwise else "pointwise"
        return _Match(keys.whole("num_classes", 2), margin=keys.amount("margin", 0.5), **options)
    rate = keys.amount("learning_rate") if training else 0.0
    tagger = _Tagger(keys.whole("n_classes"), learning_rate=rate, **options)
    if not keys.flag("use_crf", False):
        tagger.crfw = None
    return tagger


def make_optimizer(job: OldJob, steps: int) -> Adam:
    keys = job.keys
    keys.choice("optimizer", "adam", "adam")
    kind = keys.choice("lr_scheduler", "linear_warmup_decay", "linear_warmup_decay", "noam_decay")
    warmup = int(steps * keys.amount("warmup_proportion", 0, below=1))
    schedule = _Noam(warmup) if kind == "noam_decay" else TriangularSchedualer(warmup, steps)
    if not warmup and "lr_scheduler" in keys:
        no_effect(keys.at("lr_scheduler"), "With no warmup, the rate is constant.")
    return _ClippedAdam(None, keys.amount("learning_rate"), schedule if warmup else None)


def prediction_folder(job: OldJob, task: OldTask) -> Path:
    return Path(task.keys.get("pred_output_path") or Path(job.keys.text("save_path"), task.name))


def _config(job: OldJob, task: OldTask) -> dict[str, Any]:
    return {**task.keys, "pred_output_path": str(prediction_folder(job, task))}


def _phase(training: bool) -> str:
    return "train" if training else "pred"


_READERS: dict[str, Any] = {
    "cls": reader.ClassifyReader,
    "match": reader.MatchReader,
    "mrc": reader.MRCReader,
    "mlm": reader.MaskLMReader,
    "ner": reader.SequenceLabelReader,
}


class _ClippedAdam(Adam):
    clip_norm = 1.0
    decays_updated = False


class _Noam(WarmupSchedualer):
    def share(self, step: int) -> float:
        return min(math.sqrt(self.warmup_steps / (step + 1)), (step + 1) / self.warmup_steps)


# A job's prediction files have other forms than a script's.
class _Classify(head.Classify):
    def _rows(self, outputs: Arrays) -> list[Any]:
        return outputs["logits"].argmax(axis=1).tolist()


class _Match(head.Match):
    def _rows(self, outputs: Arrays) -> list[Any]:
        rows = super()._rows(outputs)
        return [{**r, "label": int(r["probs"] >= 0.5)} for r in rows] if self.pairwise else rows


class _Tagger(head.SequenceLabel):
    def _rows(self, outputs: Arrays) -> list[Any]:
        return np.maximum(outputs["tags"], 0).tolist()
