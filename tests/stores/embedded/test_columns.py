import datetime
import math
import random
from decimal import Decimal

from llama_index.core.vector_stores import FilterOperator, MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import (
    LIST_OPERATORS,
    TEXT_OPERATORS,
    compile_filters,
    filter_fields,
)
from tests.helpers import ids, node, where
from tests.stores.embedded.common import fresh, scores

STRINGS = ["", "a", "A", "ab", "b", "1", "É", "2024-01-02", "doc1"]
NUMBERS = [0, 1, 1.0, 2, -1, 2.5, 2**53 + 1, float(2**53)]
ODD = [None, True, False, math.nan, math.inf, Decimal(1), datetime.date(2024, 1, 2), {}, [["a"]]]
KEYS = ["x", "y", "z.inner", "ref_doc_id", "absent"]


def random_field(rng):
    values = rng.choices(STRINGS + NUMBERS + ODD, k=rng.randrange(4))
    return rng.choice([values, tuple(values), *values, *values])


def random_filter(rng, depth=0):
    if depth == 0 or (depth < 3 and rng.random() < 0.25):
        parts = [random_filter(rng, depth + 1) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
        return MetadataFilters(filters=parts, condition=rng.choice(["and", "or", "not", None]))
    operator = rng.choice(list(FilterOperator))
    pool = STRINGS if operator in TEXT_OPERATORS else rng.choice([STRINGS, NUMBERS])
    value = rng.sample(pool, rng.randrange(3)) if operator in LIST_OPERATORS else rng.choice(pool)
    return MetadataFilter(key=rng.choice(KEYS), operator=operator, value=value)


def test_columns_agree_with_the_filter_evaluator(store):
    rng, nodes = random.Random(0), {}
    for size in (150, 20, 3):
        batch = []
        for number in rng.sample(range(200), size):
            fields = {"x": random_field(rng), "y": random_field(rng)}
            fields["z"] = {"inner": random_field(rng)}
            fields = {key: value for key, value in fields.items() if rng.random() < 0.8}
            document = rng.choice([None, "doc1", "doc2"])
            batch.append(node(f"n{number}", "fleet", document=document, **fields))
        nodes |= zip(store.add(batch), batch, strict=True)
        for _ in range(200):
            filters = random_filter(rng)
            passes = compile_filters(filters)
            expected = {key for key, item in nodes.items() if passes(filter_fields(item))}
            assert set(ids(store.search("fleet", top_k=500, filters=filters))) == expected, filters


def test_filters_apply_before_top_k_and_leave_scores_alone(store):
    store.add([node(f"b{n}", "salary salary", tenant="B") for n in range(50)])
    store.add([node("a", "salary and many other words", tenant="A"), node("c", "x", tenant="C")])
    assert scores(store, "salary", 1, where(tenant="A")) == scores(store, "salary")[-1:]
    assert scores(store, "salary", 1, where(tenant="C")) == []


def test_a_column_read_after_a_delete_does_not_serve_an_earlier_reader():
    store = fresh([node(f"n{number}", "fleet", secret=int(number == 0)) for number in range(10)])
    not_secret = where("not", secret=1)

    class SlowTerms(list):
        """They are read once the search has its snapshot, and before it applies the filter."""

        def __iter__(self):
            store.delete_nodes(["n0"])
            store.search("fleet", top_k=1, filters=not_secret)
            return super().__iter__()

    hits = store.search_terms(SlowTerms(["fleet"]), top_k=10, filters=not_secret)
    assert (ids(hits), store.count()) == ([f"n{number}" for number in range(1, 10)], 9)
