"""The built-in pipelines, untuned and after `learn`, beside baselines and peers.

    python benchmarks/quality_ranking.py DATA [SET ...] [--questions N] [--cache FILE]

DATA holds a folder for each set. docs/internals/quality.md has the method.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import quality_baselines as baselines
import quality_peers as peers
import quality_sets as sets

from streamrec.evaluation import Dataset
from streamrec.evaluation.engines import Engines, PipelineChecker
from streamrec.evaluation.jobs import Answers, Job, run_job
from streamrec.evaluation.learning import learn
from streamrec.evaluation.protocols import Fold
from streamrec.evaluation.scoring import ndcg_of_some
from streamrec.plugin import Ints

REPEATS, NEW, RATINGS = "Shops, repeats included", "Shops, new items", "Ratings"
UNTUNED, LEARNED = "streamrec, untuned", "streamrec, after `learn`"
RANKED = "streamrec, untuned with `ranker`"
OURS = UNTUNED, RANKED, LEARNED

Figures = dict[str, float]
"""nDCG@10 by table."""
Rows = Iterator[tuple[str, Callable[[], Figures]]]


def ndcg(table: str, fold: Fold, lists: Ints) -> Figures:
    wanted = ~fold.repeats | (table == REPEATS)
    return {table: float(np.nanmean(ndcg_of_some(lists, fold, wanted)))}


def ours(table: str, data: Dataset, fold: Fold, row: str) -> Figures:
    """`learn` sees only the rows before the tested stretch, and keeps only what it finds better."""
    name, engines = "for-you" if table == REPEATS else "recommend", Engines.of(data, [], {})
    if row == LEARNED:
        start, learning = time.perf_counter(), learn(data.take(fold.train), name)
        print(f"{name}, {time.perf_counter() - start:.0f} s: {learning.message}", file=sys.stderr)
        if learning.better and learning.weights:
            engines = replace(engines, weights={name: learning.weights})
    choices = {"pipeline": name} | ({"reranker": "ranker"} if row == RANKED else {})
    pipeline = PipelineChecker(engines).check(name, choices, ["recommend"])
    answers = run_job(Job(data, fold, engines, pipeline, baselines.N))
    if not isinstance(answers, Answers):
        raise answers
    return ndcg(table, fold, answers.lists)


def shop_rows(name: str, load: Callable[[], tuple[Dataset, Fold]]) -> Rows:
    log = cache(lambda: baselines.Log(*load()))

    def baseline(scores: Callable[..., Iterator[np.ndarray]], *options: float) -> Figures:
        with_repeats, new = log().lists(scores(log(), *options))
        return ndcg(REPEATS, load()[1], with_repeats) | ndcg(NEW, load()[1], new)

    for table in REPEATS, NEW:
        for label in OURS if table == NEW else (UNTUNED, LEARNED):
            yield f"{label}|{table}", lambda t=table, row=label: ours(t, *load(), row)
    yield "best sellers, half-life 1 day", partial(baseline, baselines.best_sellers, 1)
    yield "best sellers, half-life 14 days", partial(baseline, baselines.best_sellers, 14)
    yield "the user's own most bought", partial(baseline, baselines.most_bought)
    for share in 0.3, 0.7:
        yield f"TIFU-KNN style, own share {share}", partial(baseline, baselines.tifu_knn, share)
    if name == "yoochoose":
        yield "sequential rules and reminders", partial(baseline, baselines.sequential_rules)
    if name == "online-retail":
        yield (
            "Cornac, TIFUKNN",
            lambda: baseline(baselines.cornac_tifuknn) if find_spec("cornac") else {},
        )


def rating_rows(name: str, load: Callable[[], tuple[Dataset, Fold]]) -> Rows:
    def cosine() -> Figures:
        """On the likes, or on every rating: the better counts."""
        data, fold = load()
        runs = (
            peers.lists(peers.cosine, data, fold, data.likes | every) for every in (False, True)
        )
        return {RATINGS: max(ndcg(RATINGS, fold, lists)[RATINGS] for lists in runs)}

    for label in UNTUNED, LEARNED:
        yield label, lambda row=label: ours(RATINGS, *load(), row)
    yield "implicit, CosineRecommender", cosine


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    """The ratio is the geometric mean, over the sets, against the best other row on each."""
    names = list(rows[UNTUNED])
    others = [row for label, row in rows.items() if label not in OURS]
    best = {name: max(row.get(name, 0) for row in others) for name in names}
    print(f"{title}\n\n| | {' | '.join(names)} | ratio |\n|---|{'--:|' * (len(names) + 1)}")
    for label, row in rows.items():
        cells = [f"{row[name]:.4f}" if name in row else "" for name in names]
        is_ours = label in OURS
        ratio = f"{geometric_mean(row[name] / best[name] for name in names):.2f}" if is_ours else ""
        print(f"| {label} | {' | '.join(cells)} | {ratio} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each set")
    parser.add_argument("sets", nargs="*", default=[*sets.SHOPS, *sets.RATINGS])
    parser.add_argument(
        "--cache", type=Path, help="keep figures here, and measure only the missing"
    )
    parser.add_argument("--questions", type=int, help="ask for so many lists in each replay")
    args = parser.parse_args()
    known = json.loads(args.cache.read_text()) if args.cache and args.cache.exists() else {}
    tables: dict[str, dict[str, dict[str, float]]] = {}
    for name in args.sets:
        rows = shop_rows if name in sets.SHOPS else rating_rows
        for label, measure in rows(
            name, cache(partial(sets.load, args.data, name, args.questions))
        ):
            if not known.get(key := f"{name}|{args.questions}|{label}"):
                known[key] = measure()
                print(key, known[key], file=sys.stderr, flush=True)
                if args.cache:
                    args.cache.write_text(json.dumps(known, indent=1))
            for table, value in known[key].items():
                tables.setdefault(table, {}).setdefault(label.partition("|")[0], {})[name] = value
    for title, table in tables.items():
        print_table(title, table)


if __name__ == "__main__":
    main()
