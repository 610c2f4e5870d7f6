"""Dense and lexical search fused by the server, in one request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qdrant_client import models

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.stores.remote.engine import NodeTest
from llama_index_hybrid_rerank.stores.remote.entries import Hit
from llama_index_hybrid_rerank.stores.remote.qdrant.connection import Connection
from llama_index_hybrid_rerank.stores.remote.qdrant.dialect import INDEXED, among, every
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import VECTOR_NAME, query_vector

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
    ) -> list[Hit]:
        held = every(INDEXED, condition)
        hits = self._request(connection, held)
        if all(passes(hit.node) for hit in hits):
            return hits
        # The engine could not express the filter. A fused list has no next page, so name the nodes.
        keys = [hit.key for page in connection.pages(held) for hit in page if passes(hit.node)]
        hits = self._request(connection, every(held, among(keys))) if keys else []
        return [hit for hit in hits if passes(hit.node)]

    def _request(self, connection: Connection, condition: models.Filter) -> list[Hit]:
        vectors: dict[str, list[float] | models.SparseVector] = {
            self._dense_name(connection): [float(value) for value in self.embedding]
        }
        if self.terms:
            vectors[VECTOR_NAME] = query_vector(self.terms)
        depth = max(self.top_k, LIST_DEPTH)
        return connection.query(
            prefetch=[
                models.Prefetch(query=vector, using=name or None, filter=condition, limit=depth)
                for name, vector in vectors.items()
            ],
            # Qdrant counts ranks from 0, and the textbook from 1.
            query=models.RrfQuery(rrf=models.Rrf(k=self.rrf_k + 1)),
            limit=self.top_k,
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
