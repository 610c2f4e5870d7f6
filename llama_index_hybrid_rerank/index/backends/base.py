"""Any vector store, through LlamaIndex's interface alone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.filters.meaning import (
    compile_filters,
    filter_fields,
    normalize_filters,
)
from llama_index_hybrid_rerank.index.backends.pushdown import has_plain_key, has_plain_operands

logger = logging.getLogger(__name__)

# Finds the nodes of a store that keeps no text, by vector id. Ids it leaves out are dropped.
Lookup = Callable[[Sequence[str]], dict[str, BaseNode]]

MAX_OVERFETCH = 10_000
PAGE_SIZE = 500


class VectorBackend:
    """A vector store whose filters are not trusted: every hit is checked again."""

    def __init__(self, store: BasePydanticVectorStore) -> None:
        self.store = store

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """Held around each call of a store that is not thread-safe."""
        return nullcontext()

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Insert nodes, replacing those with the same ids."""
        return self.store.add(nodes, **kwargs)

    def search(self, query: VectorStoreQuery, lookup: Lookup, **kwargs: Any) -> list[NodeWithScore]:
        """The best hits that really pass `query.filters`. Asks for more until it has enough."""
        filters = normalize_filters(query.filters)
        passes = compile_filters(filters)
        wanted = depth = query.similarity_top_k
        while True:
            result = self.query(replace(query, filters=filters, similarity_top_k=depth), **kwargs)
            found = {}
            for hit in self._hits(result, lookup):
                if hit.node_id not in found and passes(filter_fields(hit.node)):
                    found[hit.node_id] = hit
            if len(found) >= wanted or len(result.ids or result.nodes or ()) < depth:
                break
            if depth >= MAX_OVERFETCH:
                logger.warning(
                    "Only %d of the %d nearest nodes pass a filter that %s cannot run itself",
                    *(len(found), depth, type(self.store).__name__),
                )
                break
            depth = min(depth * 4, MAX_OVERFETCH)
        return list(found.values())[:wanted]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """One query, with as much of its normalised filter as the store can run."""
        pushed = None if query.filters is None else self.push_down(query.filters)
        with self.lock:
            try:
                return self.store.query(replace(query, filters=pushed), **kwargs)
            except (NotImplementedError, ValueError):
                if pushed is None:
                    raise
            # That is how stores refuse an operator. Any other cause is raised again here.
            return self.store.query(replace(query, filters=None), **kwargs)

    def push_down(self, filters: MetadataFilters) -> MetadataFilters | None:
        """The equality tests that every node must pass: all that an unknown store is told."""
        if filters.condition is not FilterCondition.AND:
            return None
        leaves: list[MetadataFilter | MetadataFilters] = [
            part
            for part in filters.filters
            if isinstance(part, MetadataFilter)
            and part.operator in (FilterOperator.EQ, FilterOperator.IN)
            and has_plain_key(part)
            and has_plain_operands(part)
        ]
        return MetadataFilters(filters=leaves) if leaves else None

    def fetch(self, node_ids: Sequence[str]) -> list[BaseNode]:
        """The stored nodes among these ids. NotImplementedError if the store cannot say."""
        return self.store.get_nodes(list(node_ids)) if node_ids else []

    def iter_nodes(self, filters: MetadataFilters | None = None) -> Iterator[BaseNode]:
        """Every node that may pass the filters. NotImplementedError if the store cannot say."""
        try:
            nodes = self.store.get_nodes(None)
        except (TypeError, ValueError) as error:  # how stores insist on ids or filters
            raise NotImplementedError(str(error)) from error
        yield from nodes

    def held(self, vector_ids: Sequence[str]) -> list[str]:
        """Those of the ids that a store without text still holds, as far as it can say."""
        return list(vector_ids)

    def matching_ids(self, filters: MetadataFilters) -> list[str]:
        passes = compile_filters(filters)
        return [node.node_id for node in self.iter_nodes(filters) if passes(filter_fields(node))]

    def _hits(self, result: VectorStoreQueryResult, lookup: Lookup) -> Iterator[NodeWithScore]:
        nodes: Sequence[BaseNode | None]
        if result.nodes:
            nodes = result.nodes
        elif result.ids:
            known = lookup(result.ids)
            nodes = [known.get(vector_id) for vector_id in result.ids]
        else:
            return
        scores: Sequence[float | None] = result.similarities or [None for _ in nodes]
        if len(scores) != len(nodes):
            raise StoreError(
                f"{type(self.store).__name__} gave {len(scores)} scores for {len(nodes)} nodes"
            )
        for node, score in zip(nodes, scores, strict=True):
            if node is not None:
                yield NodeWithScore(node=node, score=None if score is None else float(score))
