import math
from random import Random

import pytest
from llama_index.core.vector_stores import FilterOperator, MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import EQUALITIES, field_values, normalize_filters
from llama_index_hybrid_rerank.filters.pushdown import Dialect, new_leaf, push_down
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import node, where

NODES = random_nodes(Random(0), 25)
FILTERS = [
    filters
    for seed in range(400)
    if (filters := normalize_filters(random_filters(Random(seed)))) is not None
]


class Exact(Dialect):
    """A condition is the set of ids that it passes. It checks what the walker promises."""

    def __init__(self, nodes=NODES, max_parts=math.inf):
        self.nodes, self.max_parts = nodes, max_parts
        self.everything = {each.node_id for each in nodes}
        self.leaves = []

    def leaf(self, leaf, *, wide):
        assert leaf.operator not in (FilterOperator.NE, FilterOperator.NIN)
        assert field_values(leaf.value) or leaf.operator not in EQUALITIES
        assert not (leaf.operator is FilterOperator.ALL and leaf.value)
        self.leaves.append(leaf)
        return passing_ids(self.nodes, group("and", leaf))

    def all_of(self, parts):
        return parts[0].intersection(*parts[1:])

    def any_of(self, parts):
        return parts[0].union(*parts[1:])

    def none_of(self, parts):
        return self.everything - parts[0].union(*parts[1:])

    def passing(self, filters):
        pushed = push_down(normalize_filters(filters), self)
        return self.everything if pushed is True else pushed or set()


class Merging(Exact):
    def any_equal(self, leaves):
        assert leaves
        assert all(leaf.operator in EQUALITIES and field_values(leaf.value) for leaf in leaves)
        return passing_ids(self.nodes, group("or", *leaves))


class OnlyEqualities(Exact):
    def leaf(self, leaf, *, wide):
        return super().leaf(leaf, wide=wide) if leaf.operator in EQUALITIES else None


class Approximate(Merging):
    """It is wrong about every other node, in the direction that it is allowed."""

    def leaf(self, leaf, *, wide):
        exact, unsure = super().leaf(leaf, wide=wide), {each.node_id for each in self.nodes[::2]}
        return exact | unsure if wide else exact - unsure


class NoOr(Exact):
    def any_of(self, parts):
        return None


class NoAnd(Exact):
    def all_of(self, parts):
        return None


class NoNot(Exact):
    def none_of(self, parts):
        return None


def group(condition, *parts):
    return MetadataFilters(filters=list(parts), condition=condition)


@pytest.fixture(scope="module")
def cases():
    """Each random filter and its negation, with the ids that it passes."""
    both = [*FILTERS, *(group("not", filters) for filters in FILTERS)]
    return [(filters, passing_ids(NODES, filters)) for filters in both]


@pytest.mark.parametrize("dialect", [Exact(), Merging()], ids=["exact", "merging"])
def test_a_dialect_that_can_say_everything_passes_exactly_what_the_filter_does(dialect, cases):
    for filters, expected in cases:
        assert dialect.passing(filters) == expected, filters


@pytest.mark.parametrize(
    "dialect",
    [OnlyEqualities(), Approximate(), NoOr(), NoAnd(), NoNot(), Merging(max_parts=3)],
    ids=lambda dialect: type(dialect).__name__,
)
def test_a_limited_dialect_may_pass_too_much_but_never_too_little(dialect, cases):
    inexact = selective = 0
    for filters, expected in cases:
        passed = dialect.passing(filters)
        assert passed >= expected, filters
        inexact += passed != expected
        selective += passed != dialect.everything
    assert min(inexact, selective) > 20  # its limit was met, and it still filters


STAFF = [
    node(f"{tenant}{year}", "", tenant=tenant, year=year) for tenant in "ab" for year in (1, 2)
]
TENANT, RECENT = where(tenant="a"), new_leaf("year", FilterOperator.GT, 1)


@pytest.mark.parametrize(
    ("filters", "pushed"),
    [
        (group("and", TENANT, RECENT), {"a1", "a2"}),
        (group("or", TENANT, RECENT), True),
        (group("not", TENANT, RECENT), {"b1", "b2"}),
        (group("not", group("and", TENANT, RECENT)), True),
        (group("not", group("not", group("and", TENANT, RECENT))), {"a1", "a2"}),
    ],
)
def test_what_cannot_be_said_takes_no_more_with_it_than_it_must(filters, pushed):
    assert push_down(filters, OnlyEqualities(STAFF)) == pushed


@pytest.mark.parametrize(
    ("filters", "pushed"),
    [
        (group("or"), False),
        (group("and", TENANT, new_leaf("group", FilterOperator.IN, [])), False),
        (group("or", TENANT, new_leaf("group", FilterOperator.NIN, [])), True),
        (group("not", TENANT, group("and")), False),
    ],
)
def test_a_filter_that_settles_itself_becomes_a_constant(filters, pushed):
    assert push_down(filters, Exact(STAFF)) is pushed


def test_no_more_parts_are_translated_than_the_dialect_has_room_for():
    leaves = [new_leaf("year", FilterOperator.GT, bound) for bound in (0, 1, 2)]
    dialect = Exact(STAFF, max_parts=2)
    assert dialect.passing(group("and", *leaves)) == {"a2", "b2"}
    assert dialect.leaves == leaves[:2]


@pytest.mark.parametrize(("condition", "passed"), [("or", {"a1", "a2"}), ("not", {"b1", "b2"})])
def test_a_thousand_alternative_equalities_need_no_more_room_than_one(condition, passed):
    tenants = [new_leaf("tenant", FilterOperator.EQ, name) for name in [*range(1000), "a"]]
    assert Merging(STAFF, max_parts=1).passing(group(condition, *tenants)) == passed
