"""An old job as a palm job."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paddlepalm.bridge.loading import Stored
from paddlepalm.jobs.config import OldJob, OldTask
from paddlepalm.jobs.conversion import convert_model, new_name
from paddlepalm.reader.tagging import read_label_map
from paddlepalm.reader.vocabulary import PIECES
from palm import hub
from palm.config.loading import dump_yaml
from palm.data.row import Source
from palm.errors import PalmError
from palm.files.folders import write_json, writing_folder
from palm.readers.formats import read_rows

log = logging.getLogger(__name__)

JOB, MODEL, PRETRAINED = "job.yaml", "model", "pretrained"
_SIZES = {
    "hidden_size": "hidden_size",
    "layers": "num_hidden_layers",
    "attention_heads": "num_attention_heads",
    "max_positions": "max_position_embeddings",
}

Place = Callable[[Any], str]


def migrate_job(job: OldJob, output: Path, weights: Path | None = None) -> None:
    """Write `job.yaml` and, from `weights`, `model/` into a new folder."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise PalmError(f"{output} is in use. Name a new or empty folder.")
    if job.custom_parts:
        raise PalmError(
            f"The job has parts of its own: {', '.join(job.custom_parts)}. `palm train` runs it as "
            "it is; a palm job needs them rewritten as plug-ins."
        )
    _check_tokenizing(job)
    output = output.resolve()

    def place(path: Any) -> str:
        return Path(os.path.relpath(Path(str(path)).resolve(), output)).as_posix()

    with writing_folder(output) as draft:
        vocabulary = Path(job.main.keys.text("vocab_path"))
        pieces = vocabulary.with_name(PIECES)
        tokenizer = {
            "tokenizer": place(pieces if pieces.is_file() else vocabulary),
            "lowercase": job.main.lowercase,
        }
        sizes = {new: job.backbone.whole(old) for new, old in _SIZES.items()}
        new: dict[str, Any] = {
            "backbone": tokenizer | sizes,
            "output": "run",
            "tasks": {new_name(t.name): _task(job, t, place) for t in job.tasks.values()},
            "trainer": _trainer(job),
        }
        if weights is not None:
            convert_model(job, new, Stored(weights), draft / MODEL)
        if "pretrain_path" in job.keys:
            new["backbone"] = {"pretrained": _pretrained(job, draft, place), **tokenizer}
        elif weights is not None:
            new["backbone"], new["start_from"] = {}, MODEL
        else:
            log.warning("The job has no pretrain_path, so the new one starts from random weights.")
        if "start_from" not in new:
            new["backbone"]["pooling"] = "pooler"
        new["backbone"]["dropout"] = job.backbone.amount("hidden_dropout_prob", 0.1)
        (draft / JOB).write_text(dump_yaml(new), encoding="utf-8")


def _check_tokenizing(job: OldJob) -> None:
    main = job.main
    for task in job.tasks.values():
        if task.keys.text("vocab_path") != main.keys.text("vocab_path"):
            raise PalmError(
                f"{task.keys.at('vocab_path')} differs, but a model has one vocabulary."
            )
        if task.lowercase != main.lowercase:
            log.warning(f"A model has one tokenizer, so {task.name!r} is cased like {main.name!r}.")
        if task.keys.flag("for_cn", False) and task.keys["reader"] in ("cls", "match"):
            log.warning(
                f"for_cn deleted the spaces in the texts of {task.name!r}. palm keeps them."
            )


def _pretrained(job: OldJob, draft: Path, place: Place) -> str:
    """The old folder if it has a configuration, or else a copy that has the job's."""
    params = Path(job.keys.text("pretrain_path"))
    Stored(params)
    folder = hub.locate(params.resolve(), weights=False)
    if any((folder / name).is_file() for name in hub.OLD_CONFIGS):
        return place(folder)
    inner = params / "params"
    shutil.copytree(inner if inner.is_dir() else params, draft / PRETRAINED / "params")
    config = {key: job.backbone[key] for key in job.backbone if key not in job.keys or _sizes(key)}
    write_json(draft / PRETRAINED / f"{job.keys['backbone']}_config.json", config)
    return PRETRAINED


def _sizes(key: str) -> bool:
    """Whether a key of the global file describes the encoder."""
    return key in _SIZES.values() or key.endswith(("vocab_size", "dropout_prob", "hidden_act"))


def _task(job: OldJob, task: OldTask, place: Place) -> dict[str, Any]:
    keys = task.keys
    if keys["reader"] != keys["paradigm"] and {keys["reader"], keys["paradigm"]} != {
        "cls",
        "match",
    }:
        raise PalmError(f"{keys.at('reader')} does not go with the paradigm {keys['paradigm']!r}.")
    new: dict[str, Any] = {
        split: place(keys[f"{split}_file"]) for split in ("train", "dev") if f"{split}_file" in keys
    }
    new |= {"mix_ratio": task.mix_ratio} if len(job.tasks) > 1 else {}
    new |= {} if task.is_target else {"auxiliary": True}
    head = _head(job, task)
    first = next(other for other in job.tasks.values() if other.owner == task.owner)
    if first is not task:
        head = {key: head[key] for key in ("type", "label") if key in head}
        head["share"] = new_name(first.name)
    return new | {"reader": _reader(task), "heads": {new_name(task.name): head}}


def _reader(task: OldTask) -> dict[str, Any]:
    keys, kind = task.keys, task.keys["reader"]
    length = keys.whole("max_seq_len")
    if kind == "mrc":
        return {
            "max_length": length,
            "stride": min(keys.whole("doc_stride"), length - 3),
            "max_question_length": min(keys.whole("max_query_len"), length - 4),
        }
    paired = kind == "match" or (kind != "ner" and _has_second_text(task))
    if paired and kind == "mlm":
        log.warning(f"palm masks one text, so text_b of {task.name!r} is left out.")
    second = {"text_pair": "text_b"} if paired and kind != "mlm" else {}
    return {"text": "text_a", **second, "max_length": length}


def _has_second_text(task: OldTask) -> bool:
    named = [task.keys.text(key) for key in ("train_file", "pred_file") if key in task.keys]
    files = [name for name in named if Path(name).is_file()]
    if not files:
        log.warning(
            f"No data of {task.name!r} was found. If it has pairs, add `text_pair: text_b`."
        )
        return False
    rows = read_rows(Source(files[0]), format="tsv", quoting=False, expect=["text_a"])
    return next(rows).column("text_b") is not None


def _head(job: OldJob, task: OldTask) -> dict[str, Any]:
    keys, kind = task.keys, task.keys["paradigm"]
    if kind == "mlm":
        return {"type": "mlm"}
    if kind == "mrc":
        return {
            "type": "span",
            "dropout": 0.0,
            "max_answer_length": keys.whole("max_answer_len", keys.whole("max_seq_len")),
            "n_best": keys.whole("n_best_size", 20),
            "unanswerable": keys.flag("with_negative", False),
        } | _threshold(task)
    dropout = {"dropout": keys.amount("dropout_prob", job.backbone.get("hidden_dropout_prob", 0.0))}
    if task.pairwise:
        return {"type": "match", "pairwise": True, "margin": keys.amount("margin", 0.5), **dropout}
    if kind == "ner":
        tags = read_label_map(keys.text("label_map_config"))
        if sorted(tags.values()) != list(range(len(tags))):
            raise PalmError(f"{keys['label_map_config']} must number its tags 0, 1, 2 and so on.")
        labels, crf = sorted(tags, key=tags.__getitem__), keys.flag("use_crf", False)
        return {"type": "tag", "label": "label", "labels": labels, "crf": crf, **dropout}
    count = keys.whole("n_classes") if kind == "cls" else keys.whole("num_classes", 2)
    name = "classify" if kind == "cls" else "match"
    return {"type": name, "label": "label", "labels": list(range(count)), **dropout}


def _threshold(task: OldTask) -> dict[str, Any]:
    value = task.keys.get("null_score_diff_threshold")
    return {"null_threshold": value} if value and task.keys.flag("with_negative", False) else {}


def _trainer(job: OldJob) -> dict[str, Any]:
    keys = job.keys
    rate, warmup = keys.amount("learning_rate"), keys.amount("warmup_proportion", 0, below=1)
    decay = "noam" if keys.get("lr_scheduler") == "noam_decay" else "linear"
    new: dict[str, Any] = {
        "epochs": keys.need("num_epochs"),
        "batch_size": keys.whole("batch_size"),
        "learning_rate": rate,
        "head_learning_rate": rate,
        "weight_decay": keys.amount("weight_decay", 0),
        "warmup": warmup,
        "schedule": decay if warmup else "constant",
        # PaddlePALM's epochs are those of the whole run.
        "merge_encoders": False,
    }
    if keys.flag("use_ema", False):
        new["average"] = {"type": "ema", "decay": keys.amount("ema_decay", 0.999, below=1)}
    optional = {
        "seed": job.main.keys.get("seed"),
        "log_every": keys.period("print_every_n_steps"),
        "save_every": keys.period("save_ckpt_every_n_steps"),
        "device": None if keys.flag("use_gpu", True) else "cpu",
    }
    return new | {key: value for key, value in optional.items() if value}
