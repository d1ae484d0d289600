from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamrec.plugin import FitRefused, one_blas_thread, rated_by_id, require_memory, slots_of


def test_the_rated_get_slots_in_the_order_of_their_ids():
    totals = SimpleNamespace(rank=np.array([3, 0, 2, 1]), count=np.array([1.0, 2, 0, 5]))
    numbers = rated_by_id(totals)
    assert (numbers.tolist(), slots_of(numbers, 4).tolist()) == ([1, 3, 0], [2, 0, -1, 1])


def test_a_refusal_names_an_option_only_if_that_can_help():
    data, model = SimpleNamespace(memory=1000), SimpleNamespace(name="wide")
    require_memory(data, model, 400, 600, "lower `k`")
    with pytest.raises(FitRefused, match=r"2\.0 MB and may use 1,000 bytes; lower `k`, or raise"):
        require_memory(data, model, 400, 2_000_000, "lower `k`")
    with pytest.raises(FitRefused, match="bytes; raise the setting `fit_memory`"):
        require_memory(data, model, 1001, 5, "lower `k`")


def test_the_last_to_leave_restores_the_blas_threads():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    if not threads():
        pytest.skip("this numpy's BLAS has no threads to limit")
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
