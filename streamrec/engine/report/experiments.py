"""Splits users among an experiment's pipelines, and says on each list who answered."""

from collections.abc import Callable, Collection, Mapping
from hashlib import blake2b
from itertools import accumulate
from typing import Any

import numpy as np

from streamrec import query
from streamrec.attribution import list_id
from streamrec.engine.query.batches import column
from streamrec.errors import SettingsError, unknown
from streamrec.jit.arrays import offsets_of, ranges
from streamrec.jit.types import Array
from streamrec.query.request import Request
from streamrec.results import Neighborhood, Recommendations
from streamrec.settings import ExperimentSpec

Ask = Callable[[Request], Any]


def shares_of(spec: ExperimentSpec) -> dict[str, float]:
    total = sum(spec.variants.values())
    return {pipeline: share / total for pipeline, share in spec.variants.items()}


def variant_of(experiment: str, spec: ExperimentSpec, user: str) -> str:
    """The same in every process, whatever the order in which the variants are written."""
    digest = blake2b(f"{experiment}\0{user}".encode(), digest_size=8).digest()
    point = int.from_bytes(digest) / 2**64
    pipelines, shares = zip(*sorted(shares_of(spec).items()), strict=True)
    below = sum(bound <= point for bound in accumulate(shares[:-1]))
    return str(pipelines[below])


def check_experiments(experiments: Mapping[str, ExperimentSpec], known: Collection[str]) -> None:
    for name, spec in experiments.items():
        if name in known:
            raise SettingsError(f"in [experiments.{name}]: a pipeline has this name already")
        for pipeline in spec.variants:
            if pipeline not in known:
                raise SettingsError(
                    f"in [experiments.{name}]: {unknown('pipeline', pipeline, known)}"
                )


def answer_and_label(request: Request, experiments: Mapping[str, ExperimentSpec], ask: Ask) -> Any:
    """`ask` with a variant in an experiment's place. A list then gets its pipeline and id."""
    pipeline, experiment = request.values.get("pipeline", request.query.name), ""
    if spec := experiments.get(request.values.get("pipeline", "")):
        if request.query is query.RECOMMEND_MANY:
            return _by_variant(request, pipeline, spec, ask)
        if user := request.values.get("user"):
            pipeline, experiment = variant_of(pipeline, spec, user), pipeline
        else:  # with no user to assign, the first variant answers outside the experiment
            pipeline = next(iter(spec.variants))
        request = request.replace(pipeline=pipeline)
    answer = ask(request)
    id = _variant_id(pipeline, experiment, spec) if spec and experiment else list_id(pipeline)
    if isinstance(answer, Recommendations):
        answer.pipeline, answer.id = pipeline, id
    elif isinstance(answer, Neighborhood):
        answer.pipeline, answer.recommendation = pipeline, id
    return answer


def _variant_id(pipeline: str, experiment: str, spec: ExperimentSpec) -> str:
    return list_id(pipeline, experiment, pipeline == next(iter(spec.variants)))


def _by_variant(request: Request, name: str, spec: ExperimentSpec, ask: Ask) -> dict[str, Array]:
    """A batch's rows in the order of its users, with the columns `pipeline` and `id` added."""
    users = column(request, "users")
    variants = np.array([variant_of(name, spec, user) for user in users.names], object)
    code_of = {user: code for code, user in enumerate(users.names)}
    parts = []
    for pipeline in spec.variants:
        own = np.array(users.names, object)[variants == pipeline]
        part = ask(request.replace(users=own, pipeline=pipeline))
        labels = {"pipeline": pipeline, "id": _variant_id(pipeline, name, spec)}
        parts.append(part | {k: np.full(len(part["user"]), v, object) for k, v in labels.items()})
    # Each user was asked for once, so their rows lie together.
    codes = np.array([code_of[user] for part in parts for user in part["user"]], np.intp)
    sizes, by_user = np.bincount(codes, minlength=len(code_of)), np.argsort(codes, kind="stable")
    _, places = ranges(offsets_of(sizes)[users.codes], sizes[users.codes])
    return {
        key: np.concatenate([_column_of(part, key) for part in parts])[by_user[places]]
        for key in dict.fromkeys(key for part in parts for key in part)
    }


def _column_of(part: Mapping[str, Array], key: str) -> Array:
    """Where only other variants give `fields` or `because`, this one's are empty."""
    if key in part:
        return part[key]
    return np.fromiter(({} if key == "fields" else [] for _ in part["user"]), object)
