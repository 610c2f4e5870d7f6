"""Dense and lexical search fused by the server, in one request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters
from qdrant_client import models

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.meaning import combine_filters, normalize_filters
from llama_index_hybrid_rerank.stores.remote.qdrant.connection import Connection
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import VECTOR_NAME, query_vector
from llama_index_hybrid_rerank.stores.remote.qdrant.points import Point
from llama_index_hybrid_rerank.stores.remote.qdrant.syntax import INDEXED, among, apart_from, every
from llama_index_hybrid_rerank.stores.remote.server import NodeTest
from llama_index_hybrid_rerank.stores.text import check_query
from llama_index_hybrid_rerank.support.calls import in_thread
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from llama_index_hybrid_rerank.tracing.stage import stage

LIST_DEPTH = 100
_LLAMA_INDEX_DENSE_NAME = "text-dense"


@dataclass(frozen=True)
class FusedSearch:
    terms: Mapping[str, int]
    embedding: Sequence[float]
    top_k: int
    rrf_k: int
    dense_vector_name: str | None

    def run(
        self, connection: Connection, condition: models.Filter | None, passes: NodeTest
    ) -> list[Point]:
        held = every(INDEXED, condition)
        hits = self._request(connection, held, self.top_k)
        if any(hit.has_moved and not passes(hit.node) for hit in hits):
            # Facets lag behind a move, so leave out by name all that either list wrongly holds.
            listed = self._request(connection, held, 2 * self._depth)
            held = every(held, apart_from([hit.key for hit in listed if not passes(hit.node)]))
            hits = self._request(connection, held, self.top_k)
        if all(passes(hit.node) for hit in hits):
            return hits
        # The server could not express the filter. A fused list has no next page, so name the nodes.
        pages = connection.pages(held, connection.node_payload())
        keys = [hit.key for page in pages for hit in page if passes(hit.node)]
        hits = self._request(connection, every(held, among(keys)), self.top_k) if keys else []
        return [hit for hit in hits if passes(hit.node)]

    @property
    def _depth(self) -> int:
        return max(self.top_k, LIST_DEPTH)

    def _request(self, connection: Connection, condition: models.Filter, limit: int) -> list[Point]:
        vectors: dict[str, list[float] | models.SparseVector] = {
            self._dense_name(connection): [float(value) for value in self.embedding]
        }
        if self.terms:
            vectors[VECTOR_NAME] = query_vector(self.terms)
        return connection.query(
            prefetch=[
                models.Prefetch(
                    query=vector, using=name or None, filter=condition, limit=self._depth
                )
                for name, vector in vectors.items()
            ],
            # Qdrant counts ranks from 0, and the textbook from 1.
            query=models.RrfQuery(rrf=models.Rrf(k=self.rrf_k + 1)),
            limit=limit,
        )

    def _dense_name(self, connection: Connection) -> str:
        names = connection.description.dense_names
        wanted = self.dense_vector_name
        if wanted is None:
            wanted = names[0] if len(names) == 1 else _LLAMA_INDEX_DENSE_NAME
        if wanted not in names:
            advice = f"pass one of {names} as dense_vector_name" if names else "it has none"
            raise ConfigurationError(
                f"Hybrid search needs a dense vector in {connection.name}; {advice}"
            )
        return wanted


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
            check_deadline()
            hits = [] if embedding is None else self._search(query, embedding, self._filters)
            current.after = hits
        return hits

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await in_thread(self._search, self._retrieve, query_bundle)
