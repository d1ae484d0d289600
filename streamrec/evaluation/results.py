"""What an evaluation found. The same types serve Python, `--json` and the report."""

from dataclasses import dataclass, field
from typing import Any

from streamrec.builtin.pipelines import Task
from streamrec.evaluation.metrics import Estimate

METRICS: dict[Task, dict[str, str]] = {
    "recommend": {
        "ndcg": "nDCG",
        "ndcg_new": "nDCG, new",
        "ndcg_repeats": "nDCG, repeats",
        "recall": "recall",
        "precision": "precision",
        "hit_rate": "hit rate",
        "mrr": "MRR",
        "coverage": "coverage",
    },
    "predict": {"rmse": "RMSE", "mae": "MAE", "fallback": "fell back"},
}
"""Each task's metrics, with their titles. New items and repeats are told apart where both occur."""
HEADLINE: dict[Task, str] = {"recommend": "ndcg", "predict": "rmse"}
ERRORS = ("rmse", "mae")
"""The metrics of quality on which lower is better."""


@dataclass(slots=True)
class Point:
    """A metric on one part of the queries."""

    label: str
    queries: int
    value: float


@dataclass(slots=True)
class Row:
    """One pipeline's results. A task that it did not do has no entry anywhere."""

    name: str
    reference: bool
    """True for the rows that every evaluation adds."""
    parts: dict[Task, dict[str, Any]]
    """The components that answered, as the keys of a `[pipelines]` table."""
    note: str | None
    fit_seconds: float = 0.0
    """The time spent on fitting models, in the mean over folds."""
    memory_used: int = 0
    """Bytes of statistics and neighbour lists at the end of a fold, at most."""
    metrics: dict[str, Estimate] = field(default_factory=dict)
    query_ms: dict[Task, float] = field(default_factory=dict)
    against_first: dict[str, Estimate] = field(default_factory=dict)
    """nDCG and RMSE, less those of the first row that has them, user by user."""
    by_history: dict[str, list[Point]] = field(default_factory=dict)
    """nDCG and RMSE by how many ratings the user had."""
    along_replay: dict[str, list[Point]] = field(default_factory=dict)
    """nDCG and RMSE in equal stretches of a replay's queries, each labelled with its first day."""

    def flags(self, task: Task) -> list[str]:
        """The parts that did a task, as a query would name them."""
        words = []
        for key, given in self.parts[task].items():
            if isinstance(given, dict):
                given = [f"{model}={weight:g}" for model, weight in given.items()]
            words += [f"--{key} {each}" for each in (given if isinstance(given, list) else [given])]
        return words


@dataclass(slots=True)
class Lead:
    """The best row on one metric, and its paired difference from the second best."""

    best: str
    second: str
    gap: Estimate


@dataclass(slots=True)
class Evaluation:
    ratings: int
    users: int
    items: int
    protocol: dict[str, Any]
    """Its name, description and options."""
    n: int
    queries: dict[Task, int]
    """How many lists were asked for, and how many ratings predicted."""
    rows: list[Row]
    notes: list[str]
    leads: dict[str, Lead] = field(default_factory=dict)
    """By metric of quality, where two rows have it."""
    noun: str = "ratings"
    """What the data is made of: `ratings`, or `events` if there is behaviour."""

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    def describe(self) -> str:
        return (
            f"{self.ratings:,} {self.noun} by {self.users:,} users of {self.items:,} items; "
            f"{self.protocol['description']}, seed {self.protocol['seed']}"
        )

    def heading(self, task: Task) -> str:
        what = f"Top-{self.n} lists" if task == "recommend" else "Predicted ratings"
        return f"{what} ({self.queries[task]:,})"

    def columns(self, task: Task) -> dict[str, str]:
        """The metrics that some row has for a task, with their titles. Plugins' come last."""
        measured = dict.fromkeys(metric for row in self.rows for metric in row.metrics)
        columns = {name: title for name, title in METRICS[task].items() if name in measured}
        added = [name for name in measured if not any(name in own for own in METRICS.values())]
        return columns | {name: name for name in added if task == "recommend"}

    def verdict(self, task: Task) -> str | None:
        """Which row wins on the task's main metric, if chance does not explain it."""
        metric = HEADLINE[task]
        if not (lead := self.leads.get(metric)):
            return None
        what = "lists" if task == "recommend" else "predicted ratings"
        best, second = (self[name].metrics[metric].value for name in (lead.best, lead.second))
        figures = f"{METRICS[task][metric]} {best:.4f} against {second:.4f}"
        if lead.gap.excludes_zero:
            return f"{lead.best} has the best {what}: {figures} for {lead.second}, which is next."
        return (
            f"No pipeline clearly has the best {what}. {lead.best} leads {lead.second} with "
            f"{figures}, which may be chance."
        )

    def doing(self, task: Task) -> list[Row]:
        return [row for row in self.rows if task in row.query_ms]
