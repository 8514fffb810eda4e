"""The content of the files that a report is made from. Keys that it does not show are ignored."""

from typing import Any, TypedDict

from pydantic import BaseModel

Number = int | float | None
"""JSON holds null for a number that is not finite."""
Metrics = dict[str, Number]
Scores = dict[str, Metrics]
"""By head or, within a head, by group."""


class LogLine(BaseModel):
    """A line of `metrics.jsonl`: an update of a `task`, or an evaluation on `dev`."""

    step: int
    stage: str | None = None
    dev: Scores = {}
    task: str | None = None
    loss: Number = None
    learning_rate: Number = None
    gradient_norm: Number = None
    losses: Metrics = {}
    values: Metrics = {}


class Affinity(BaseModel):
    heads: list[str]
    matrix: list[list[float | None]]


class Updates(BaseModel):
    planned: int
    done: int


class Spread(BaseModel):
    mean: Number
    std: Number


class Folds(BaseModel):
    """A cross-validation's figures, by head and then by metric."""

    folds: int
    rows: dict[str, int]
    heads: dict[str, dict[str, Spread]]


class Results(BaseModel):
    """`results.json`."""

    steps: int
    model_step: int
    workers: int
    train_seconds: float
    tokens_per_second: float
    updates: dict[str, Updates]
    dev: Scores
    test: Scores
    baseline: Scores = {}
    dev_by_group: dict[str, Scores] = {}
    test_by_group: dict[str, Scores] = {}
    cross_validation: Folds | None = None
    affinity: Affinity | None = None
    notes: list[str] = []


class Problems(BaseModel):
    """`problems.json`."""

    warnings: list[str] = []
    error: str | None = None


class WrongRow(BaseModel):
    file: str
    unit: str
    """What `line` counts, such as "line" or "row"."""
    line: int
    size: Number
    texts: list[str]
    gold: list[str]
    predicted: list[str]


class Mistakes(BaseModel):
    order: str
    """What their size measures."""
    count: int
    worst: list[WrongRow]


class ConfusedPair(BaseModel):
    gold: str | None
    predicted: str | None
    count: int
    row_count: int
    rows: list[WrongRow]


class Confusion(BaseModel):
    labels: list[str]
    rest: list[str]
    """The names of further rows and columns, which are no labels."""
    counts: list[list[int]]


class LabelScores(BaseModel):
    label: str
    support: int
    precision: float | None
    recall: float | None
    f1: float


class Confidence(BaseModel):
    calibrated: bool
    bins: list[tuple[float, float, int]]
    """Each bin's mean score, accuracy and count."""
    cuts: list[tuple[float, float, float]]
    """Each cut's share answered, accuracy and threshold."""


class HeadDetails(BaseModel):
    split: str
    rows: int
    files: list[str]
    unit: str = "rows"
    """What the labels' counts are of."""
    label_count: int = 0
    labels: list[LabelScores] = []
    confusion: Confusion | None = None
    pair_count: int = 0
    pairs: list[ConfusedPair] = []
    points: list[tuple[Number, Number]] = []
    confidence: Confidence | None = None
    mistakes: Mistakes | None = None


class Details(BaseModel):
    """`details.json`."""

    heads: dict[str, HeadDetails] = {}
    row_checksums: dict[str, dict[str, str]] = {}
    """By split and head, that of the rows which were scored."""
    test_files: list[list[str]] = []
    """For each task that has any, their checksums."""
    lower_is_better: dict[str, list[str]] = {}
    """By head, the metrics that fall as it improves."""


# Callers of `compare` and `tune` get the following as they are stored, so they stay dictionaries.


class Judgement(TypedDict, total=False):
    joint: float
    alone: float
    without: float
    difference: float
    interval: list[float]
    verdict: str
    metric: str
    split: str
    rows: int


class Costs(TypedDict, total=False):
    parameters: int
    train_seconds: float
    predict_seconds: float
    predict_rows: int


class MendedHead(TypedDict):
    alone: float
    mended: float
    hurt: bool


class Mended(TypedDict):
    private_layers: dict[str, int]
    heads: dict[str, MendedHead]
    costs: dict[str, Costs]


class Comparison(TypedDict, total=False):
    """`comparison.json`."""

    heads: dict[str, Judgement]
    seeds: int
    costs: dict[str, Costs]
    ablations: dict[str, dict[str, Judgement]]
    affinity: object
    mended: Mended


class Criterion(TypedDict):
    head: str
    metric: str
    lower_is_better: bool


class TrialSummary(TypedDict):
    number: int
    state: str
    score: float | None
    curve: list[list[float]]
    """The best score so far, after each share of the trial."""
    values: dict[str, Any]
    overrides: list[str]
    dev: Scores | None
    steps: int | None
    seconds: float | None
    error: str | None


class StudySummary(TypedDict):
    """`trials.json`."""

    ranges: dict[str, str]
    rule: list[Criterion]
    lower_is_better: bool
    best: int | None
    gain: float | None
    noise: float | None
    trials: list[TrialSummary]
