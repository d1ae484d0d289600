"""Measures pipelines on ratings that they have not seen, and searches for better ones."""

from streamrec.evaluation.compare import evaluate
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.metrics import Estimate
from streamrec.evaluation.protocols import GivenN, Holdout, KFold, Protocol, Replay, TimeSplit
from streamrec.evaluation.report import write_report
from streamrec.evaluation.results import Evaluation, Row
from streamrec.evaluation.tuning import Tuning, tune

__all__ = [
    "Dataset",
    "Estimate",
    "Evaluation",
    "GivenN",
    "Holdout",
    "KFold",
    "Protocol",
    "Replay",
    "Row",
    "TimeSplit",
    "Tuning",
    "evaluate",
    "tune",
    "write_report",
]
