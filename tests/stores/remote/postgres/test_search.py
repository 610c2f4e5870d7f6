"""Whichever way a search takes, its scores are the embedded store's."""

from collections import Counter
from random import Random

import pytest
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from sqlalchemy import event

from llama_index_hybrid_rerank import Analyzer, BM25Store
from llama_index_hybrid_rerank.stores.remote.postgres import search
from tests.helpers import ids, node, where
from tests.stores.places import run_sql
from tests.stores.remote.postgres.common import (
    WORDS,
    assert_lists_hold_exactly_the_nodes,
    assert_scores_as_a_fresh_build,
    passage,
    words,
)


def only(key, operator, value):
    return MetadataFilters(filters=[MetadataFilter(key=key, operator=operator, value=value)])


FILTERS = [
    None,
    None,
    where(tenant=3),
    where(half=1),
    where(half=1, tenant=5),
    where("or", tenant=3, year=2003),
    only("tenant", "in", list(range(20))),
    only("tenant", "!=", 3),
    only("year", ">", 2022),
]


def test_every_way_to_search_gives_the_exact_top(open_store, monkeypatch):
    random, ways = Random(0), Counter()
    nodes = [passage(random, number) for number in range(1500)]
    store, reference = open_store(), BM25Store()
    store.add(nodes)
    reference.add(nodes)
    by_list, by_node = search.Search._by_list, search.Search._by_node

    def counted_by_list(self, split, depth, floor=0.0):
        rows = by_list(self, split, depth, floor)
        if floor:
            ways["given up" if rows[0].candidates >= depth else "pruned"] += 1
        return rows

    monkeypatch.setattr(search.Search, "_by_list", counted_by_list)
    monkeypatch.setattr(search.Search, "_by_node", lambda s: ways.update(["node"]) or by_node(s))
    monkeypatch.setattr(search, "STATEMENT_COST", 20)  # so that this corpus counts as large
    for _ in range(250):
        monkeypatch.setattr(search, "NODE_COST", random.choice([1, 15, 300]))
        question, top_k = words(random, 12), random.choice([1, 3, 10])
        filters = random.choice(FILTERS)
        hits = store.search(question, top_k=top_k, filters=filters)
        expected = reference.search(question, top_k=top_k + 50, filters=filters)
        scores = {hit.node_id: pytest.approx(hit.score, rel=1e-5) for hit in expected}
        assert [hit.score for hit in hits] == list(scores.values())[:top_k], (question, filters)
        assert all(hit.score == scores[hit.node_id] for hit in hits)
    assert min(ways[way] for way in ("pruned", "given up", "node")) >= 5, ways


def test_inserts_replacements_and_deletes_leave_what_a_fresh_build_has(open_store, schema):
    random, store = Random(1), open_store()
    for size in (127, 1, 1, 300, 40, 1, 129, 600):
        store.add([passage(random, number) for number in random.sample(range(700), size)])
        assert_lists_hold_exactly_the_nodes(schema)
        if size > 1 and size != 127:
            store.delete(f"d{random.randrange(7)}")
            store.delete_nodes([f"n{number}" for number in random.sample(range(700), 150)])
            assert_lists_hold_exactly_the_nodes(schema)
            assert_scores_as_a_fresh_build(store)
    store.delete_nodes(list(store.iter_ids()))
    assert run_sql(f"SELECT * FROM {schema}.bm25_lists_llamaindex") == []
    store.add([passage(random, number) for number in range(5)])
    assert_scores_as_a_fresh_build(store)


@pytest.mark.parametrize(("k1", "b"), [(0, 0), (1.7e308, 1), (5e-324, 0.5), (1.2, 5e-324)])
def test_extreme_parameters_neither_overflow_nor_underflow(open_store, k1, b):
    store = open_store(k1=k1, b=b)
    store.add([node("a", "toll x y z"), node("b", "toll toll road"), node("c", "")])
    assert ids(store.search("toll road", top_k=5)) == ["b", "a"]


def test_any_string_is_a_term_and_a_question_may_have_thousands(open_store):
    analyzer = Analyzer(tokenizer=lambda text: text.split("|"), stemmer=None, stopwords=None)
    store = open_store(analyzer=analyzer)
    odd = ["a\x00b", "y" * 50_000, "'; --", "%(ids)s", "{}", '"\\']
    many = [f"t{number}" for number in range(12_000)]
    store.add([node(term, term) for term in odd] + [node("many", "|".join(many), tenant="A")])
    for term in odd:
        assert ids(store.search_terms(analyzer(term), top_k=5)) == [term]
    assert store.search_terms(["\ud83d"], top_k=5) == []
    for filters in (None, where(tenant="A")):
        assert ids(store.search_terms(many, top_k=5, filters=filters)) == ["many"]


@pytest.mark.parametrize("text", ["a\x00b", "50%", "%(limit)s", "{}", "'); --", "\\x41", "İÇ😀"])
def test_a_filter_s_key_and_operand_are_values(open_store, text):
    store = open_store()
    store.add([node("a", "pump", **{text: text}), node("b", "pump pump", **{text: " "})])
    for operator in ("==", ">=", "text_match", "text_match_insensitive"):
        assert ids(store.search("pump", top_k=1, filters=only(text, operator, text))) == ["a"]


@pytest.mark.parametrize("statistics", ["none", "of one node", "current"])
def test_a_narrow_request_reads_few_rows_whatever_the_statistics(
    open_store, new_engine, schema, statistics
):
    random, engine, read = Random(2), new_engine(pool_size=1), []
    store = open_store(engine)
    store.add([passage(random, 0)])
    tables = ", ".join(f"{schema}.bm25_{part}_llamaindex" for part in ("nodes", "terms", "lists"))
    if statistics == "of one node":
        run_sql(f"VACUUM ANALYZE {tables}")
    store.add([passage(random, number) for number in range(2000)])
    store.add([node("rare", f"zebra {WORDS[0]}", document="own", tenant="own")])
    if statistics == "current":
        run_sql(f"VACUUM ANALYZE {tables}")

    def note_rows_read(connection, *_):
        with connection.connection.cursor() as cursor:
            cursor.execute(
                "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
                "WHERE relnamespace = %s::regnamespace",
                [schema],
            )
            read.append(cursor.fetchone()[0])

    event.listen(engine, "begin", note_rows_read)
    event.listen(engine, "commit", note_rows_read)
    for request in (
        lambda: store.search("zebra", top_k=10),
        lambda: store.search(" ".join(WORDS[:5]), top_k=10, filters=where(tenant="own")),
        lambda: store.get_nodes(["rare"]),
        lambda: store.add([node("n5", "yak")]),
        lambda: store.delete("own"),
        store.count,
    ):
        read.clear()
        request()
        assert 0 < sum(read[1::2]) - sum(read[::2]) < 400
