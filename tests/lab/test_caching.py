import threading

import numpy as np
import pytest

from attncore.lab import cached

CELL = """
def shift(values):
    return values + OFFSETS["all"]

@cached
def inner(values):
    return SCALE * shift(values)

@cached
def total(values, power=1):
    print("computing")
    return float((inner(values) ** power).sum())
"""


def notebook(cell=CELL, **variables):
    variables = {"__name__": "__main__", "SCALE": 2, "OFFSETS": {"all": 0}} | variables
    exec(cell, variables := variables | {"cached": cached})
    return variables


def test_a_result_is_kept_until_something_that_it_uses_changes(own_cache, capsys):
    def call(variables, **keywords):
        return variables["total"](np.arange(4), **keywords), bool(capsys.readouterr().out)

    first = notebook()
    assert [call(first), call(first), call(notebook(other=1))] == [(12, 1), (12, 0), (12, 0)]
    assert call(first, power=2) == (56, True)
    first["SCALE"] = 3
    assert call(first) == (18, True)
    first["OFFSETS"]["all"] = 1
    assert call(first) == (30, True)
    assert call(notebook(CELL.replace('+ OFFSETS["all"]', "- 1"))) == (4, True)


def test_closures_with_one_source_are_told_apart(own_cache):
    def times(factor):
        return cached(lambda value: factor * value)

    assert [times(factor)(5) for factor in (1, 2, 1)] == [5, 10, 5]


def test_a_function_that_uses_what_cannot_be_saved_runs_each_time(own_cache):
    lock = threading.Lock()
    held = cached(lambda: lock.locked())
    with pytest.warns(UserWarning, match="not cached"):
        assert not held() and lock.acquire() and held()
