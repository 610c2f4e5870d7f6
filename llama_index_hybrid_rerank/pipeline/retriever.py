"""An engine's whole search, as a retriever."""

from __future__ import annotations

from typing import TYPE_CHECKING

from llama_index.core import VectorStoreIndex
from llama_index.core.prompts.mixin import PromptMixinType
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters

if TYPE_CHECKING:
    from llama_index_hybrid_rerank.pipeline.engine import HybridQueryEngine


class EngineRetriever(BaseRetriever):
    """Gives the passages that the engine's LLM would read, and none for "not found"."""

    def __init__(self, engine: HybridQueryEngine) -> None:
        self._engine = engine
        super().__init__(engine.callback_manager)

    @property
    def index(self) -> VectorStoreIndex:
        return self._engine.index

    def with_filters(self, filters: MetadataFilters | None) -> EngineRetriever:
        """A cheap view that also applies `filters`."""
        return self._engine.with_filters(filters).as_retriever()

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._engine.retrieve(query_bundle)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await self._engine.aretrieve(query_bundle)

    def _get_prompt_modules(self) -> PromptMixinType:
        modules = self._engine._get_prompt_modules()
        return {name: one for name, one in modules.items() if name != "response_synthesizer"}
