"""Conformance checks for components. They run on the real engine, and need no test framework."""

from collections import defaultdict
from collections.abc import Mapping

from streamrec.errors import StreamrecError
from streamrec.plugin.components import Component, Metric, Similarity
from streamrec.testing import (
    metric_checks,
    model_checks,
    reranker_checks,
    shared_checks,
    similarity_checks,
)
from streamrec.testing.bench import Bench, NonconformingError

__all__ = ["check_component"]


def check_component(
    component: type[Component], beside: Mapping[str, str] | None = None, /, **options: object
) -> None:
    """Run every check of the component's kind, or raise an AssertionError naming those that fail.

    `options` are the component's own. `beside` names the other parts of the pipeline, for one that
    does not work with just any: `{"similarity": "cosine"}`.
    """
    try:
        bench = Bench(component, options, beside or {})
    except StreamrecError as error:
        raise AssertionError(f"{component!r} fails the check 'loads': {error}") from error
    failed: dict[str, list[str]] = defaultdict(list)
    first: Exception | None = None
    for name, check in _checks_for(bench).items():
        try:
            check(bench)
        except (NonconformingError, StreamrecError) as error:
            failed[str(error)].append(repr(name))
            first = first or error
    if failed:
        lines = [f"  {', '.join(names)}: {reason}" for reason, names in failed.items()]
        title = f"{component.kind} {bench.spec!r} fails these checks:"
        raise AssertionError("\n".join([title, *lines])) from first


def _checks_for(bench: Bench) -> dict[str, shared_checks.Check]:
    if isinstance(bench.component, Metric):
        return metric_checks.CHECKS
    if isinstance(bench.component, Similarity):
        return shared_checks.CHECKS | similarity_checks.CHECKS
    if bench.reranks:
        return shared_checks.CHECKS | reranker_checks.CHECKS
    return shared_checks.CHECKS | (model_checks.CHECKS if bench.is_fitted else {})
