"""The arguments of LlamaIndex's `VectorIndexRetriever` that choose a store's own kind of search."""

from collections.abc import Mapping
from typing import Any

from llama_index.core.vector_stores.types import VectorStoreQueryMode

from llama_index_hybrid_rerank.errors import ConfigurationError


def without_stock_defaults(
    options: Mapping[str, Any], *, weight: str, returned: str
) -> dict[str, Any]:
    """`options`, less those arguments. Any value but the default is refused.

    `weight` and `returned` are the caller's names for BM25's share and for the number of results.
    """
    rest = dict(options)
    mode = rest.pop("vector_store_query_mode", None)
    if mode not in (None, VectorStoreQueryMode.DEFAULT):
        raise ConfigurationError(
            f"vector_store_query_mode={getattr(mode, 'value', mode)!r} cannot apply: dense search "
            f"and BM25 are always fused. Leave it out, and use {weight} to weigh them. For 'mmr' "
            "there is DiversityFilter, and for a store's own search "
            "HybridFusionRetriever([index.as_retriever(...), bm25])."
        )
    replacements = {
        "alpha": f"{weight}, where BM25's share is 1 - alpha",
        "sparse_top_k": "retriever_top_k (depth of each search)",
        "hybrid_top_k": f"{returned} (passages returned)",
    }
    for name, replacement in replacements.items():
        if rest.pop(name, None) is not None:
            raise ConfigurationError(
                f"{name} belongs to a vector store's own hybrid search; use {replacement}"
            )
    return rest
