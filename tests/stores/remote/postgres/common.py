from collections import Counter

import pytest

from llama_index_hybrid_rerank import BM25Store
from tests.helpers import node
from tests.stores.places import run_sql

WORDS = [f"w{first}{second}x" for first in "abcdefghijklmno" for second in "abcdefghijklmnopqrst"]
ODDS = [1 / rank for rank in range(1, len(WORDS) + 1)]


def words(random, most):
    return " ".join(random.choices(WORDS, ODDS, k=random.randint(1, most)))


def passage(random, number):
    fields = {"tenant": number % 40, "half": number % 2, "year": 2000 + number % 25}
    return node(f"n{number}", words(random, 30), document=f"d{number % 7}", **fields)


def assert_scores_as_a_fresh_build(store):
    reference = BM25Store(k1=store.k1, b=store.b)
    reference.add(list(store.iter_nodes()))
    assert store.count() == reference.count()
    question = " ".join(WORDS)
    ours, expected = (
        {hit.node_id: hit.score for hit in each.search(question, top_k=10_000)}
        for each in (store, reference)
    )
    assert ours == pytest.approx(expected, rel=1e-5)


def assert_lists_hold_exactly_the_nodes(schema):
    """Including the lists of filters' tokens, which no score shows."""
    listed = run_sql(f"SELECT term, unnest(numbers) FROM {schema}.bm25_lists_llamaindex")
    held = run_sql(f"SELECT unnest(terms || tokens), number FROM {schema}.bm25_terms_llamaindex")
    assert Counter(listed) == Counter(held)


def dump(schema):
    """Every row of every table, with the transaction that wrote it."""
    tables = run_sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])
    return {
        name: sorted(run_sql(f'SELECT xmin::text, row::text FROM {schema}."{name}" AS row'))
        for (name,) in tables
    }


def backends(schema):
    rows = run_sql("SELECT pid FROM pg_stat_activity WHERE application_name = %s", [schema])
    return {pid for (pid,) in rows}
