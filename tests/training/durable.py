"""A job with every kind of state that a checkpoint must hold, and ways to compare its runs."""

import json
from pathlib import Path

import palm
from palm.files.checksums import file_checksum
from tests import tiny

PLUGINS = Path(__file__).with_name("stateful_plugins.py")
STEPS = 22


def job(folder, **trainer):
    """Dropout, MLM masks, an average, learned loss weights, plug-ins and a one-update task."""
    settings = {
        "steps": STEPS,
        "save_every": 5,
        "eval_every": 8,
        "log_every": 1,
        "average": {"type": "ema", "decay": 0.8},
        "loss_weighting": "uncertainty",
        "callbacks": [{"type": f"{PLUGINS}:{name}"} for name in ("Blanking", "Mishap")],
    }
    made = tiny.job(folder, **settings | trainer)
    made["backbone"] |= {"layers": 1, "dropout": 0.1}
    tasks = made["tasks"]
    tasks["travel"]["heads"]["intent"]["type"] = f"{PLUGINS}:Centred"
    tasks["reviews"]["mix_ratio"] = 0.1
    tasks["words"] = {
        "train": tasks["reviews"]["train"],
        "reader": {"text": "text"},
        "auxiliary": True,
        "heads": {"mlm": {"type": "mlm"}},
    }
    return made


def records(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def outcome(run):
    """All that a run leaves, but its timings."""
    results = json.loads(Path(run, "results.json").read_text())
    del results["train_seconds"], results["tokens_per_second"]
    return file_checksum(Path(run, "model/model.safetensors")), results, records(run)


def checkpoints(run):
    return sorted(int(path.name[5:]) for path in Path(run, "checkpoints").iterdir())


class Crash(Exception):
    pass


class After(palm.Callback):
    """Does something after a step: by default, ends the run with no chance to save."""

    def __init__(self, step, action=None):
        self.step, self.action, self.steps = step, action, []

    def options(self):
        return {}

    def after_update(self, trainer, update):
        self.steps.append(update.step)
        if update.step == self.step:
            if self.action is None:
                raise Crash
            self.action(trainer)


def crash(made, step, **how):
    try:
        palm.train(made, callbacks=[After(step)], **how)
    except Crash:
        return Path(made["output"])
    raise AssertionError(f"The run never reached step {step}.")
