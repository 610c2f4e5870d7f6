"""Ways to ask a back end, before anything above it has checked the answer."""

from llama_index.core.vector_stores import VectorStoreQuery

from llama_index_hybrid_rerank.filters.meaning import normalize_filters
from tests.helpers import HashEmbedding


def nearest(backend, filters=None, text="common", top_k=1000, mode="default", **options):
    """What the store itself lets through, before any hit is checked."""
    vector = HashEmbedding().get_query_embedding(text)
    filters = normalize_filters(filters)
    query = VectorStoreQuery(vector, top_k, query_str=text, filters=filters, mode=mode)
    return backend.query(query, **options)


def as_written(nodes):
    return {each.node_id: each.model_copy(update={"embedding": None}) for each in nodes}


def stamps(backend):
    listed = list(backend.listing())
    assert len({each.node_id for each in listed}) == len(listed)
    return {each.node_id: each.stamp for each in listed}
