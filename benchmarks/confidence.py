"""How far finished runs' scores can be trusted: `python -m benchmarks.confidence RUN...`.

Each head is judged on its task's test file, or else its dev file. A classifier is also given the
`out_of_scope.test.tsv` beside that file, if there is one, as CLINC150 has.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from scipy.stats import mannwhitneyu

import palm
from palm.targets import Classes


def auroc(high: Sequence[float], low: Sequence[float]) -> float | None:
    """The chance that one of `high` lies above one of `low`, where a tie counts half."""
    if not (high and low):
        return None
    return float(mannwhitneyu(high, low, method="asymptotic").statistic) / len(high) / len(low)


def measure(run: Path) -> Iterator[dict[str, Any]]:
    model = palm.load(run)
    for name, task in yaml.safe_load((run / "job.yaml").read_text("utf-8"))["tasks"].items():
        split = "test" if task.get("test") else "dev"
        if not isinstance(task.get(split), str):
            continue
        file = run / task[split]
        strangers = file.with_name("out_of_scope.test.tsv")
        for head, scored in model.score(file, name).items():
            judged = scored.judged()
            right, wrong = ([s for s, hit in judged if hit == side] for side in (True, False))
            facts = {**scored.metrics(), "auroc": auroc(right, wrong)}
            if isinstance(scored.target, Classes) and strangers.exists():
                answers = [answer[head] for answer in model.predict_file(strangers, name)]
                facts["out_of_scope_auroc"] = auroc(right + wrong, [a["score"] for a in answers])
                if "abstain" in answers[0]:
                    facts["out_of_scope_abstained"] = fmean(a["abstain"] for a in answers)
            yield {"run": str(run), "head": head, "split": split, **facts}


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for line in measure(Path(folder)):
            print(json.dumps(line))
