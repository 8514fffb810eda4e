"""What each of two workers runs for test_workers.py: many cases, as starting them is slow."""

import json
import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import palm
from palm import runtime
from palm.runtime import paddle
from palm.training.parallel import reducing
from palm.training.parallel.channel import WorkerLostError
from palm.training.parallel.workers import Workers
from tests import tiny
from tests.training import durable


def exact_job(folder, optimizer):
    """No dropout. Batches of 7 split unevenly, and 29 rows leave one worker no last batch."""
    rows = tiny.rows(29, seed=7)
    for index, row in enumerate(rows):
        # So rare that it is often on one worker only, or on neither.
        row["slots"] = row["slots"] if index % 5 == 0 else None
    tiny.write_rows(tiny.write_files(folder) / "train.jsonl", rows)
    rate = {"sgd": 0.05, "adamw": 1e-3}[optimizer]
    settings = {"learning_rate": rate, "head_learning_rate": rate, "optimizer": optimizer}
    job = tiny.job(folder, batch_size=7, log_every=1, keep_model="last", **settings)
    job["backbone"]["dropout"] = 0.0
    for task in job["tasks"].values():
        task["group_by"] = "language"
        for head in task["heads"].values():
            head["dropout"] = 0.0
    return job


def static_job(folder):
    job = exact_job(folder, "sgd")
    del job["tasks"]["reviews"], job["tasks"]["travel"]["heads"]["slots"]
    job["backbone"]["layers"] = 1
    job["trainer"] |= {"static": True, "save_every": 2}
    return job


def held_by(learner):
    sizes = {name: int(parameter.size) for name, parameter in learner.parameters.items()}
    states = learner.updater.slots, learner.average.means
    return [{name: sizes[name] for name in state if "words" not in name} for state in states]


class Watcher(palm.Callback):
    def __init__(self):
        self.tasks, self.rows, self.weights = [], 0, None

    def options(self):
        return {}

    def on_batch(self, trainer, task, batch):
        self.rows += len(batch.windows)

    def after_update(self, trainer, update):
        self.tasks.append(update.task)

    def on_end(self, trainer, results):
        self.weights = sum(
            p.astype("float64").abs().sum().item() for p in trainer.model.parameters()
        )


class Traffic:
    """The shapes that are sent, and how many buckets have left when each backward pass ends."""

    def __init__(self):
        self.sent = defaultdict(list)
        self._watch(paddle.distributed, "all_reduce", lambda tensor: list(tensor.shape))
        self._watch(paddle.distributed, "broadcast", lambda tensor: list(tensor.shape))
        self._watch(reducing.Reducer, "finish", lambda reducer: len(reducer._sent))

    def _watch(self, owner, name, describe):
        original = getattr(owner, name)

        def watched(first, **options):
            self.sent[name].append(describe(first))
            return original(first, **options)

        setattr(owner, name, watched)

    def taken(self):
        sent, self.sent = self.sent, defaultdict(list)
        return sent


class Cramped(palm.Callback):
    """The second worker has memory for one row at a time."""

    def __init__(self, traffic):
        self.traffic = traffic

    def options(self):
        return {}

    def on_start(self, trainer):
        def refuse(layer, inputs):
            if trainer.workers.rank and len(inputs[0]["input_ids"]) > 1:
                raise MemoryError

        trainer.model.backbone.register_forward_pre_hook(refuse)
        self.traffic.taken()  # The first weights are sent whole.


def error_of(work, *args, **options):
    try:
        work(*args, **options)
    except palm.PalmError as error:
        return str(error)


def listening():
    """The addresses on which this process accepts connections, as Linux writes them."""
    own = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            own.add(str(path.readlink()))
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    lines = [line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:]]
    return [f[1].partition(":")[0] for f in lines if f[3] == "0A" and f"socket:[{f[9]}]" in own]


def main(root):
    workers = Workers()
    # Each has a folder of its own, as on machines that share no disk.
    home = root / str(workers.rank)
    seen = {"threads": runtime.threads(), "listening": listening()}

    traffic, usual = Traffic(), reducing.BUCKET_SIZE
    for optimizer, reducing.BUCKET_SIZE in [("adamw", usual), ("sgd", 5000)]:
        watcher = Watcher()
        results = palm.train(exact_job(home / optimizer, optimizer), callbacks=[watcher])
        seen[optimizer] = {**vars(watcher), "results": results, **traffic.taken()}

    job = exact_job(home / "cramped", "sgd")
    palm.train(job, "trainer.shard=true", "trainer.kernels=plain", callbacks=[Cramped(traffic)])
    seen["cramped"] = traffic.taken()

    palm.train(durable.job(home / "unbroken"))
    job = durable.job(home / "resumed")
    durable.crash(job, 9)
    palm.train(job, resume=True)

    job = durable.job(home / "sharded", shard=True)
    durable.crash(job, 9)
    holder = durable.After(10, lambda trainer: seen.update(holds=held_by(trainer.learner)))
    palm.train(job, resume=True, callbacks=[holder])
    palm.train(exact_job(home / "sharded_rows", "adamw"), "trainer.shard=true")

    job = static_job(home / "static")
    durable.crash(job, 3)
    palm.train(job, resume=True)

    job = tiny.job(home / "stopped")
    stopper = durable.After(2, lambda trainer: setattr(trainer, "stopping", workers.rank == 1))
    seen["stopped_at"] = palm.train(job, callbacks=[stopper])["steps"]
    seen["leader_failed"] = error_of(tiny_fit, home / "stopped")
    seen["other_job"] = error_of(palm.train, tiny.job(home / "other", seed=workers.rank))

    def report():
        (root / f"{workers.rank}.json").write_text(json.dumps(seen))

    report()
    killer = durable.After(2, lambda _: workers.rank == 1 and os.kill(os.getpid(), signal.SIGKILL))
    try:
        palm.train(tiny.job(home / "killed"), callbacks=[killer])
    except WorkerLostError as error:
        seen["lost"] = str(error)
    report()


def tiny_fit(folder):
    palm.Trainer(tiny.backbone(), tiny.task(folder)).fit(folder / "run")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
