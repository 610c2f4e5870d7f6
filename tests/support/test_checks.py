import math

import numpy as np
import pytest

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.support.checks import (
    checked_count,
    checked_list,
    checked_path,
    checked_positive,
    checked_timeout,
    near_name,
)


def test_numpys_numbers_become_plain_ones():
    count, weight = checked_count("top_k", np.int64(3)), checked_positive("w", np.float32(0.5))
    assert (count, type(count), weight, type(weight)) == (3, int, 0.5, float)


@pytest.mark.parametrize("value", [0, True, np.True_, 2.0, "2", None])
def test_a_count_is_a_whole_number_and_no_flag(value):
    with pytest.raises(ConfigurationError, match="top_k must be a whole number of at least 1"):
        checked_count("top_k", value)


def test_a_count_may_equal_its_minimum():
    assert checked_count("retries", 0, minimum=0) == 0


@pytest.mark.parametrize("check", [checked_positive, checked_timeout])
@pytest.mark.parametrize("value", [0, -1.5, math.nan, math.inf, True, "1"])
def test_a_positive_number_is_finite_and_no_flag(check, value):
    with pytest.raises(ConfigurationError, match="limit must be a finite number above 0"):
        check("limit", value)


def test_only_a_timeout_may_be_unset():
    assert checked_timeout("timeout", None) is None
    with pytest.raises(ConfigurationError, match="not None"):
        checked_positive("weight", None)


def test_a_list_may_come_from_an_iterator():
    assert checked_list("sizes", iter([1, 2]), int, "[1, 2]") == [1, 2]


@pytest.mark.parametrize("values", [1, None, "12", [1, "2"]])
def test_a_bad_list_is_refused_with_an_example(values):
    with pytest.raises(ConfigurationError, match=r"sizes must be a list such as \[1, 2\]"):
        checked_list("sizes", values, int, "[1, 2]")


def test_a_path_no_longer_depends_on_the_working_or_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert checked_path("index") == tmp_path / "index"
    assert checked_path("~/index") == tmp_path / "home" / "index"


@pytest.mark.parametrize("path", ["", None, 3, b"index"])
def test_what_names_no_file_is_refused(path):
    with pytest.raises(ConfigurationError, match="path must name a file"):
        checked_path(path)


@pytest.mark.parametrize(
    ("name", "near"), [("langauge", "language"), ("MODE", "mode"), ("embed_modle", None)]
)
def test_only_a_close_name_counts_as_a_misspelling(name, near):
    assert near_name(name, ["mode", "language"]) == near
