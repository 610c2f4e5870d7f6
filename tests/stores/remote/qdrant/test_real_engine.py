"""Local mode is a reimplementation, so our vectors and conditions also run on Qdrant's own engine.

qdrant-edge-py is that engine as a library. It has its own API, to which engine.py translates.
"""

from collections import Counter
from random import Random
from statistics import fmean

import pytest
import qdrant_edge as edge
from qdrant_client import QdrantClient

from llama_index_hybrid_rerank import BM25Store, QdrantBM25Store
from llama_index_hybrid_rerank.filters.meaning import normalize_filters
from llama_index_hybrid_rerank.stores.remote.facet_filters import facet_condition
from llama_index_hybrid_rerank.stores.remote.qdrant import layout
from llama_index_hybrid_rerank.stores.remote.qdrant.syntax import INDEXED, SYNTAX, every
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import node
from tests.stores.remote.qdrant.engine import sparse, translated


@pytest.fixture
def shard(tmp_path):
    sparse = {layout.VECTOR_NAME: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)}
    shard = edge.EdgeShard.create(str(tmp_path), edge.EdgeConfig(sparse_vectors=sparse))
    for path, kind in layout.PAYLOAD_INDEXES.items():
        schema = getattr(edge.PayloadSchemaType, kind.value.title())
        shard.update(edge.UpdateOperation.create_field_index(path, schema))
    yield shard
    shard.close()


def load(shard, nodes):
    """Copies the points that the store writes, numbered in the order of the nodes."""
    client = QdrantClient(":memory:")
    QdrantBM25Store(client=client, collection_name="c").add(nodes)
    keys = [layout.point_id(each.node_id, shared=False) for each in nodes]
    points = [
        edge.Point(n, {layout.VECTOR_NAME: sparse(p.vector[layout.VECTOR_NAME])}, p.payload)
        for n, p in enumerate(client.retrieve("c", keys, with_vectors=True))
    ]
    shard.update(edge.UpdateOperation.upsert_points(points))


def nearest(terms):
    return edge.Query.Nearest(sparse(layout.query_vector(Counter(terms))), using=layout.VECTOR_NAME)


def test_scores_and_lengths_are_those_of_the_embedded_store(shard):
    random = Random(0)
    words = [f"w{first}{second}x" for first in "abcdef" for second in "abcdef"]
    texts = [" ".join(random.choices(words, k=random.randint(1, 60))) for _ in range(200)]
    nodes = [node(str(n), text) for n, text in enumerate(texts)]
    load(shard, nodes)
    reference = BM25Store()
    reference.add(nodes)
    for _ in range(20):
        terms = reference.analyzer(" ".join(random.choices(words, k=4)))
        points = shard.query(edge.QueryRequest(limit=200, query=nearest(terms)))
        expected = {hit.node_id: hit.score for hit in reference.search_terms(terms, top_k=200)}
        assert {str(p.id): p.score for p in points} == pytest.approx(expected, rel=1e-4)

    lengths = list(shard.facet(edge.FacetRequest(layout.LENGTH_PATH, limit=100_000)))
    average = fmean([hit.value for hit in lengths], [hit.count for hit in lengths])
    assert average == pytest.approx(fmean(len(text.split()) for text in texts))


def test_conditions_pass_all_that_the_filters_pass_and_seldom_more(shard):
    random = Random(5)
    nodes = random_nodes(random, 60)
    load(shard, nodes)
    exact = 0
    for _ in range(400):
        filters = normalize_filters(random_filters(random))
        condition = translated(every(INDEXED, filters and facet_condition(filters, SYNTAX)))
        points = shard.query(edge.QueryRequest(100, query=nearest(["common"]), filter=condition))
        passed, expected = {f"n{point.id}" for point in points}, passing_ids(nodes, filters)
        assert passed >= expected, filters
        exact += passed == expected
    assert exact > 280


def test_the_engine_s_rrf_constant_is_the_textbook_s_plus_one(shard):
    load(shard, [node("0", "pump valve"), node("1", "pump pump pump")])
    lists = [edge.Prefetch(limit=10, query=nearest([term])) for term in ("pump", "valv")]
    points = shard.query(edge.QueryRequest(10, query=edge.Fusion.Rrf(k=61), prefetches=lists))
    assert {p.id: p.score for p in points} == pytest.approx({0: 1 / 62 + 1 / 61, 1: 1 / 61})
