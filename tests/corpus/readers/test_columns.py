import numpy as np
import pyarrow as pa
import pytest

from sparkvec.errors import SparkvecError


@pytest.mark.parametrize(("float_type", "precision"), [(np.float64, 53), (np.float32, 24)])
def test_float_ids_that_may_have_lost_digits_are_rejected(runner, float_type, precision):
    limit = 2**precision
    exact_ids = np.array([1, np.nan, limit - 1], float_type)
    events = {"column": "item", "group_by": "user"}
    assert runner.count_words({"item": exact_ids, "user": [1, 1, 1]}, **events) == {1: 1, limit - 1: 1}
    ids = np.array([1, np.nan, -limit], float_type)
    for corpus, settings in (
        ({"item": ids, "user": [1, 1, 1]}, events),
        (pa.table({"items": [ids]}), {}),
        ([["a", ids[-1]]], {}),
    ):
        with pytest.raises(SparkvecError, match=rf"{limit} is a {float_type.__name__}.*2\^{precision}.*dtype=str"):
            runner.count_words(corpus, **settings)
