"""LlamaIndex's "hybrid" and "sparse" query modes, from a dense search and a lexical store."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from llama_index.core.schema import NodeWithScore
from llama_index.core.vector_stores.types import (
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
)

from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from llama_index_hybrid_rerank.filters.meaning import combine_filters
from llama_index_hybrid_rerank.filters.refill import refill
from llama_index_hybrid_rerank.fusion import fuse
from llama_index_hybrid_rerank.results import rescored
from llama_index_hybrid_rerank.support.calls import Call, Dependency

LexicalSearch = Callable[[str, int, MetadataFilters | None], list[NodeWithScore]]

LEXICAL_MODES = (VectorStoreQueryMode.SPARSE, VectorStoreQueryMode.TEXT_SEARCH)
BM25_MODES = (*LEXICAL_MODES, VectorStoreQueryMode.HYBRID)


def hybrid_search(
    query: VectorStoreQuery,
    dense_search: Callable[[VectorStoreQuery], list[NodeWithScore]],
    lexical_search: LexicalSearch,
    lexical_store: object,
) -> list[NodeWithScore]:
    """Min-max fusion, in which `alpha` weighs the dense side: 0 is BM25 alone, 1 dense alone."""
    if query.doc_ids:
        within = MetadataFilter(key="ref_doc_id", operator=FilterOperator.IN, value=query.doc_ids)
        filters = combine_filters(query.filters, MetadataFilters(filters=[within]))
        query = replace(query, filters=filters)
    if query.mode in LEXICAL_MODES:
        return _lexical_search(query, lexical_search)
    if query.mode != VectorStoreQueryMode.HYBRID:
        return dense_search(query)
    alpha = 0.5 if query.alpha is None else query.alpha
    if not 0 <= alpha <= 1:
        raise ConfigurationError(f"alpha must be between 0 and 1, not {alpha}")
    top_k = query.hybrid_top_k or query.similarity_top_k
    dense_query = replace(query, mode=VectorStoreQueryMode.DEFAULT, alpha=None, sparse_top_k=None)
    if alpha == 0:
        return _lexical_search(query, lexical_search)[:top_k]
    if alpha == 1:
        return dense_search(dense_query)[:top_k]
    bm25 = Dependency("bm25", (lexical_store, hybrid_search), refuses=False)
    lexical = Call(bm25, partial(_lexical_search, query, lexical_search))
    lexical.start()
    try:
        lists = [dense_search(dense_query), lexical.result()]
    finally:
        lexical.give_up()
    by_id = {hit.node_id: hit for hits in reversed(lists) for hit in hits}
    fused = fuse(
        [[(hit.node_id, hit.score) for hit in hits] for hits in lists],
        mode="relative_score",
        weights=[alpha, 1 - alpha],
    )
    return [rescored(by_id[item.key], item.score) for item in fused[:top_k]]


def _lexical_search(query: VectorStoreQuery, search: LexicalSearch) -> list[NodeWithScore]:
    if query.query_str is None:
        raise InputError(f"A query in {query.mode.value} mode needs query_str")
    question = query.query_str
    allowed = None if query.node_ids is None else set(query.node_ids)
    return refill(
        lambda depth: search(question, depth, query.filters),
        lambda hits: (hit for hit in hits if allowed is None or hit.node_id in allowed),
        query.sparse_top_k or query.similarity_top_k,
    )
