"""Qdrant's one-request hybrid search as a LlamaIndex retriever."""

from collections.abc import Callable

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import combine_filters, normalize_filters
from llama_index_hybrid_rerank.stores.text import check_query
from llama_index_hybrid_rerank.support.concurrency import in_thread
from llama_index_hybrid_rerank.tracing.stage import stage


class QdrantHybridRetriever(BaseRetriever):
    """Made by `QdrantBM25Store.as_hybrid_retriever`."""

    def __init__(
        self,
        search: Callable[..., list[NodeWithScore]],
        embed_model: BaseEmbedding,
        filters: MetadataFilters | None,
    ) -> None:
        super().__init__(callback_manager=embed_model.callback_manager)
        self._search = search
        self._embed_model = embed_model
        self._filters = normalize_filters(filters)

    def with_filters(self, filters: MetadataFilters | None) -> "QdrantHybridRetriever":
        """A retriever that finds only what passes both these filters and its own."""
        narrowed = combine_filters(self._filters, filters)
        return QdrantHybridRetriever(self._search, self._embed_model, narrowed)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query, embedding = check_query(query_bundle.query_str), query_bundle.embedding
        with stage("retrieve", "qdrant hybrid", query=query) as current:
            if embedding is None and query.strip():
                embedding = self._embed_model.get_agg_embedding_from_queries(
                    query_bundle.embedding_strs
                )
            hits = [] if embedding is None else self._search(query, embedding, self._filters)
            current.after = hits
        return hits

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await in_thread(self._retrieve, query_bundle)
