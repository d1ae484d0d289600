"""Fits the ranker's default weights, on what precedes each log's tested stretch, and writes them.

    python benchmarks/quality_weights.py DATA [--cache FOLDER]

It prints how the weights do on each log when that log is left out of the fit.
"""

import argparse
import json
import pickle
from pathlib import Path

import numpy as np
import quality_sets as sets

from streamrec.builtin import weights as weights_module
from streamrec.builtin.weights import ALWAYS, Weights
from streamrec.evaluation import softmax
from streamrec.evaluation.engines import Engines
from streamrec.evaluation.jobs import silent
from streamrec.evaluation.protocols import usual_protocol
from streamrec.evaluation.recording import Recording, record

QUESTIONS = 3000
SHARED = (
    "pipeline",
    "seen",
    "demand-hour",
    "demand-day",
    "demand-week",
    "demand-months",
    "users",
    "newness",
    "popularity-match",
)
OWN = (
    "frequency-medium",
    "frequency-long",
    "recency-steps",
    "recency-days",
    "due",
    "share-of-steps",
    "users-repeats",
    "logs-repeats",
)
SIGNALS = {
    "ratings": (*SHARED, "demand-year", "like-rate", "similar-users", "similar-users-ever"),
    "behavior": (
        *SHARED,
        *OWN,
        "disliked",
        "only-rated",
        "repeat-rate",
        "follows",
        "similar-users-lately",
    ),
}
SET_BY_HAND = {"ratings": {"seen": -30.0}, "behavior": {"disliked": -30.0, "only-rated": -30.0}}
"""What these logs cannot teach: a rating is not repeated, and a dislike is not wanted back."""
LOGS = {
    "ratings": dict.fromkeys(sets.RATINGS, 1.0),
    "behavior": dict.fromkeys(sets.SHOPS, 1.0)
    | {
        "ml-100k as clicks": 0.15,
        "movietweetings as purchases": 0.15,
        "online-retail undated": 0.15,
        "online-retail at a fifth": 0.7,
        "online-retail at a twentieth": 0.3,
    },
}
"""What each log weighs. The recast ones stand for small logs, and ones without repeats or times."""
PENALTY = 8.0
"""Stronger than in `learn`, as these weights must suit other logs."""


def recorded(root: Path, name: str, kind: str, cache: Path | None) -> Recording:
    if cache and (cache / name).exists():
        return pickle.loads((cache / name).read_bytes())
    source, _, form = name.partition(" ")
    data, fold = sets.load(root, source)
    earlier, pipeline = data.take(fold.train), "for-you" if kind == "behavior" else "recommend"
    earlier = sets.RECAST[form](earlier) if form else earlier
    (fold,) = usual_protocol(earlier)(test_share=0.3, queries=QUESTIONS).divide(earlier)
    found = record(
        earlier, fold, Engines.of(earlier, [], {}), pipeline, None, SIGNALS[kind], silent
    )
    if cache:
        (cache / name).write_bytes(pickle.dumps(found))
    return found


def fitted(recordings: dict[str, Recording], kind: str) -> Weights:
    examples = []
    for name, recording in recordings.items():
        own = recording.examples(range(len(recording.wanted)))
        factor = LOGS[kind][name] * QUESTIONS / sum(each.gains.sum() for each in own)
        examples += [each._replace(gains=each.gains * factor) for each in own]
    signals = SIGNALS[kind]
    weights = softmax.fit(examples, Weights(signals, np.zeros((3, 2, len(signals)))), PENALTY)
    for name, weight in SET_BY_HAND[kind].items():
        weights.table[ALWAYS, 0, signals.index(name)] = weight
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each set")
    parser.add_argument("--cache", type=Path, help="keep each log's features in this folder")
    args, parts = parser.parse_args(), []
    for kind, names in LOGS.items():
        logs = {name: recorded(args.data, name, kind, args.cache) for name in names}
        weights = fitted(logs, kind)
        for name, log in logs.items():
            others = {n: each for n, each in logs.items() if n.split()[0] != name.split()[0]}
            without, asked = fitted(others, kind), range(len(log.wanted))
            ndcg = [
                log.ndcg(log.ranked_by(each, asked), asked).mean() for each in (weights, without)
            ]
            print(f"{name}: nDCG@10 {ndcg[0]:.4f}, and {ndcg[1]:.4f} when left out", flush=True)
        # A signal to a line.
        parts.append(
            f'"{kind}": '
            + json.dumps(weights.document()).replace("], ", "],\n  ").replace(': {"', ': {\n  "')
        )
    path = Path(weights_module.__file__).with_name("weights.json")
    path.write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
