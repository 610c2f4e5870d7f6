"""A lexical store in a Qdrant collection."""

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from llama_index.core import Settings
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.remote.server import StoreClearedError
from llama_index_hybrid_rerank.stores.remote.store import RemoteStore, scored
from llama_index_hybrid_rerank.stores.settings import RequestedSettings
from llama_index_hybrid_rerank.support.checks import checked_count
from llama_index_hybrid_rerank.support.extras import require

if TYPE_CHECKING:
    from qdrant_client import QdrantClient

    from llama_index_hybrid_rerank.stores.remote.qdrant.server_rrf import QdrantHybridRetriever


class QdrantBM25Store(RemoteStore):
    """BM25 over our analyzer's terms, as sparse vectors whose IDF Qdrant keeps.

    The collection may be a `QdrantVectorStore`'s. That store then owns the points: add nodes to it
    first, as `HybridVectorStore` does, and deleting here leaves its vectors and payload alone.
    A node's metadata is then what the point's own fields say now, as after `set_payload`.

    Args:
        client: A synchronous `QdrantClient`. Its timeout applies.
        collection_name: If no such collection exists at the first `add`, the store makes its own.
        language, analyzer, k1, b, metadata_keys, metadata_weights: As for `BM25Store`. They are
            stored with the collection, and omitted ones are read from it.

    Example:
        >>> lexical = QdrantBM25Store(client=client, collection_name="docs", language="pt")
        >>> both = HybridVectorStore(QdrantVectorStore("docs", client=client), lexical)
    """

    def __init__(
        self,
        *,
        client: "QdrantClient",
        collection_name: str,
        language: str | None = None,
        analyzer: Analyzer | None = None,
        k1: float | None = None,
        b: float | None = None,
        metadata_keys: Sequence[str] | None = None,
        metadata_weights: Mapping[str, float] | None = None,
    ) -> None:
        require("qdrant_client", extra="qdrant")
        from llama_index_hybrid_rerank.stores.remote.qdrant.collection import QdrantCollection

        if not hasattr(client, "query_points") or inspect.iscoroutinefunction(client.query_points):
            raise ConfigurationError(
                f"client must be a synchronous QdrantClient, not {type(client).__name__}; "
                "it serves the async methods too"
            )
        if not isinstance(collection_name, str) or not collection_name:
            raise ConfigurationError(f"collection_name must be a name, not {collection_name!r}")
        self.client = client
        self.collection_name = collection_name
        self._collection = QdrantCollection(client, collection_name)
        request = RequestedSettings(
            language=language,
            analyzer=analyzer,
            k1=k1,
            b=b,
            metadata_keys=metadata_keys,
            metadata_weights=metadata_weights,
        )
        super().__init__(self._collection, request)

    def delete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        condition, passes = self._plan(filters)
        if node_ids is None and condition is not None and self._is_shared():
            # Every point is read, since the facets of a moved one would hide it from the condition.
            self._remove(self._collection.scan(None), passes)
        else:
            super().delete_nodes(node_ids, filters)

    def iter_ids(self) -> Iterator[str]:
        self._reload()
        if self._exists:
            yield from self._collection.node_ids()

    def outdated(self, nodes: Sequence[BaseNode]) -> list[BaseNode]:
        if not self._is_shared():
            return super().outdated(nodes)
        with suppress(StoreClearedError):
            return self._collection.outdated(nodes)
        return list(nodes)

    def backfill(self) -> int:
        """Index the collection's points that this store lacks, and return how many there were.

        Text comes from the points' payload, page by page; nothing is embedded. If it is
        interrupted, call it again and it goes on with the rest.
        """
        self._reload()
        if not self._exists:
            if self._collection.connection.describe() is None:
                raise StoreError(f"{self._collection.name} does not exist, so has nothing to index")
            self._create()
        return self._collection.backfill(self._indexer)

    def as_hybrid_retriever(
        self,
        *,
        embed_model: BaseEmbedding | None = None,
        similarity_top_k: int = 10,
        filters: MetadataFilters | None = None,
        rrf_k: int = 60,
        dense_vector_name: str | None = None,
    ) -> "QdrantHybridRetriever":
        """A retriever over a shared collection that has the server fuse both lists, in one request.

        A score is the sum of `1 / (rrf_k + rank)`. There are no weights, because Qdrant's scale
        the rank and not the score; `HybridFusionRetriever` has them.

        Args:
            embed_model: The model of the dense vectors. The default is `Settings.embed_model`.
            dense_vector_name: Needed only if the collection has several dense vectors.
        """
        from llama_index_hybrid_rerank.stores.remote.qdrant.server_rrf import QdrantHybridRetriever

        search = _SharedByCopies(
            self._search_fused,
            top_k=checked_count("similarity_top_k", similarity_top_k),
            rrf_k=checked_count("rrf_k", rrf_k, minimum=0),
            dense_vector_name=dense_vector_name,
        )
        return QdrantHybridRetriever(search, embed_model or Settings.embed_model, filters)

    def _is_shared(self) -> bool:
        return self._is_there() and self._collection.connection.description.shared

    def _search_fused(
        self,
        query: str,
        embedding: Sequence[float],
        filters: MetadataFilters | None,
        **options: Any,
    ) -> list[NodeWithScore]:
        from llama_index_hybrid_rerank.stores.remote.qdrant.server_rrf import FusedSearch

        connection = self._collection.connection
        if not self._is_there():
            if connection.describe() is None:
                return []
            raise StoreError(f"{connection.name} has no BM25 vectors yet: call backfill()")
        fused = FusedSearch(Counter(self.analyzer(query)), embedding, **options)
        with suppress(StoreClearedError):
            return scored(fused.run(connection, *self._plan(filters)), fused.top_k)
        return []


class _SharedByCopies(partial[list[NodeWithScore]]):
    """A copy of the retriever searches the same store, and a pickle meets the store's refusal."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
