"""Does one MiniLM-L6 do the work of four? Plain joint training, distillation and PCGrad.

    PALM_DATA=data python -m benchmarks.study [plain] [distilled] [pcgrad] [overhead]

The three share their baselines, which the first trains. Each one's comparison and page are kept in
runs/study. `overhead` times affinity's probes in one joint run.
"""

import argparse
import os
import random
import shutil
import time
from pathlib import Path

from palm.analysis.comparing.comparison import compare
from palm.cli.compare import print_comparison
from palm.cli.terminal import showing_logs
from palm.job.building import build_trainer
from palm.job.data import read_data
from palm.job.reading import read_job
from palm.training.learner import Update
from palm.training.methods.affinity import Affinity
from palm.training.trainer import MultiHeadTrainer

ROOT = Path(__file__).resolve().parent.parent
JOB, OUTPUT = ROOT / "configs" / "study.yaml", ROOT / "runs" / "study"
TRAIN_ROWS, TEST_ROWS = 240, 400
# SST-2 and STS-B publish no test labels. Their dev files stand in, and choose nothing here.
SUBSETS = {
    "atis.train.jsonl": ("atis/joint/train.jsonl", TRAIN_ROWS),
    "atis.test.jsonl": ("atis/joint/test.jsonl", TEST_ROWS),
    "sst2.train.tsv": ("sst2/train.tsv", TRAIN_ROWS),
    "sst2.test.tsv": ("sst2/dev.tsv", TEST_ROWS),
    "stsb.train.tsv": ("stsb/train.tsv", TRAIN_ROWS),
    "stsb.test.tsv": ("stsb/dev.tsv", TEST_ROWS),
}
TASK_OF = {"intent": "atis", "slots": "atis", "sentiment": "sst2", "similarity": "stsb"}
ARMS = {
    "plain": [],
    "distilled": [
        f"tasks.{task}.heads.{head}.teacher={OUTPUT / 'compare' / f'alone-{head}' / 'seed-0'}"
        for head, task in TASK_OF.items()
    ],
    "pcgrad": ["trainer.pcgrad=true"],
}


def cut_subsets(data: Path) -> None:
    (OUTPUT / "data").mkdir(parents=True, exist_ok=True)
    for name, (source, count) in SUBSETS.items():
        lines = (data / source).read_bytes().splitlines(keepends=True)
        header = lines[:1] if name.endswith(".tsv") else []
        rows = random.Random(0).sample(lines[len(header) :], count)
        (OUTPUT / "data" / name).write_bytes(b"".join(header + rows))


class TimedAffinity(Affinity):
    seconds = 0.0

    def after_update(self, trainer: MultiHeadTrainer, update: Update) -> None:
        started = time.process_time()
        super().after_update(trainer, update)
        self.seconds += time.process_time() - started


def time_affinity() -> None:
    job, probes = read_job(JOB), TimedAffinity()
    trainer = build_trainer(job, read_data(job), [probes])
    started = time.process_time()
    steps = len(list(trainer.updates()))
    training = time.process_time() - started - probes.seconds
    share = probes.seconds / training
    print(f"CPU time: {training:.1f} s for {steps} updates, and {share:.1%} more for the probes")


def run_arm(arm: str) -> None:
    started = time.process_time()
    with showing_logs():
        print_comparison(compare(JOB, *ARMS[arm]))
    print(f"{arm}: {time.process_time() - started:.0f} s of CPU time\n")
    for name in ("comparison.json", "report.html"):
        shutil.copyfile(OUTPUT / "compare" / name, OUTPUT / f"{arm}.{name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*ARMS, "overhead"]
    parser.add_argument("parts", nargs="*", default=known, help=", ".join(known))
    parts = parser.parse_args().parts
    if unknown := set(parts) - set(known):
        parser.error(f"there is no part {min(unknown)}")
    cut_subsets(Path(os.environ.get("PALM_DATA", ROOT / "data")))
    for part in parts:
        if part in ARMS:
            run_arm(part)
        else:
            time_affinity()


if __name__ == "__main__":
    main()
