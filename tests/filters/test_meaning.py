import datetime
import uuid

import pytest
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank.errors import FilterError
from llama_index_hybrid_rerank.filters.meaning import (
    combine_filters,
    compile_filters,
    filter_fields,
)
from tests.helpers import node, where


def only(operator, value, key="k"):
    leaf = MetadataFilter.model_construct(key=key, operator=operator, value=value)
    return MetadataFilters(filters=[leaf])


@pytest.mark.parametrize(
    ("operator", "operand", "passing", "failing"),
    [
        ("==", "a", ["a", ["b", "a"]], ["A", "ab", None, [], {"a": 1}]),
        ("==", 1, [1, 1.0, True], ["1", 2, None]),
        ("!=", "a", ["b", None, []], ["a", ["a", "b"]]),
        ("in", ["a", "b"], ["a", ["c", "b"]], ["ab", None]),
        ("in", "admin", ["admin"], ["adm"]),
        ("in", [], [], ["a", None]),
        ("nin", ["a"], ["b", None], ["a", ["a"]]),
        ("any", ["a", "b"], [["b"], "a"], [["c"], "ab"]),
        ("all", ["a", "b"], [["b", "c", "a"]], [["a"], "ab", None]),
        ("contains", "adm", [["adm", "x"]], [["admin"], "admin"]),
        (">", 5, [6, 5.5, [1, 9]], [5, "9", None]),
        ("<=", "2024-06-30", ["2024-06-30", "2023-12-01"], ["2024-07-01", 1]),
        ("text_match", "féri", ["nas férias"], ["FÉRIAS", 3]),
        ("text_match_insensitive", "féri", ["FÉRIAS"], ["ferias"]),
        ("is_empty", None, [None, "", []], [0, "a", [""]]),
    ],
)
def test_operators(operator, operand, passing, failing):
    passes = compile_filters(only(operator, operand))
    assert [field for field in [*passing, *failing] if passes({"k": field})] == passing


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("and", [1, 0, 0]), (None, [1, 0, 0]), ("or", [1, 1, 0]), ("not", [0, 0, 1])],
)
def test_conditions(condition, expected):
    passes = compile_filters(where(condition, a=1, b=1))
    assert [passes({"a": a, "b": b}) for a, b in [(1, 1), (1, 0), (0, 0)]] == expected


def test_an_or_of_nothing_passes_nothing():
    assert not compile_filters(where("or"))({"a": 1})
    assert not compile_filters(combine_filters(where(a=1), where("or")))({"a": 1})
    assert compile_filters(where("and"))({"a": 1})


def test_combining_narrows_an_or():
    passes = compile_filters(combine_filters(where("or", a=1, b=1), where(c=1)))
    assert passes({"a": 1, "c": 1})
    assert not passes({"a": 1})
    assert not passes({"c": 1})


def test_a_filter_is_copied():
    filters = only("in", ["a"])
    combined = combine_filters(filters, None)
    filters.filters[0].value.append("b")
    assert not compile_filters(combined)({"k": "b"})


def test_document_ids_and_nested_keys_are_fields():
    fields = filter_fields(node("n", "text", document="d", owner={"team": "hr"}))
    assert compile_filters(where(**{"ref_doc_id": "d", "owner.team": "hr"}))(fields)


@pytest.mark.parametrize(
    "filters",
    [
        only("==", None),
        only("!=", ["a"]),
        only(">", float("nan")),
        only("text_match", 3),
        only("near", "a"),
        MetadataFilters.model_construct(filters=[], condition="xor"),
        {"tenant": "a"},
    ],
)
def test_what_cannot_be_evaluated_is_refused(filters):
    with pytest.raises(FilterError):
        compile_filters(filters)


def test_dates_and_uuids_are_compared_as_vector_stores_hold_them():
    owner = uuid.UUID(int=7)
    fields = filter_fields(node("n", "text", k=datetime.date(2024, 1, 2), blocked=[owner]))
    assert compile_filters(only(">", "2023-12-31"))(fields)
    assert not compile_filters(only("nin", [str(owner)], key="blocked"))(fields)
