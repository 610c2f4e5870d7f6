"""The embedding model that goes with late chunks."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.schema import BaseNode
from pydantic import BaseModel, Field

from llama_index_hybrid_rerank.inference.token_vectors import TokenEncoder
from llama_index_hybrid_rerank.support.concurrency import in_thread


class LateEmbedding(BaseEmbedding):
    """Embeds questions into the space of a `LateChunker`'s vectors.

    As a step of an `IngestionPipeline` it keeps the vectors that nodes already have, where any
    other embedding model would replace them.
    """

    encoder: TokenEncoder = Field(exclude=True, repr=False)

    @classmethod
    def class_name(cls) -> str:
        return "LateEmbedding"

    def __call__(self, nodes: Sequence[BaseNode], **kwargs: Any) -> Sequence[BaseNode]:
        super().__call__([node for node in nodes if node.embedding is None], **kwargs)
        return nodes

    async def acall(self, nodes: Sequence[BaseNode], **kwargs: Any) -> Sequence[BaseNode]:
        return await in_thread(lambda: self(nodes, **kwargs))

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """Everything that decides the vectors; `IngestionPipeline` keys its cache on it."""
        return super().to_dict(**kwargs) | {
            "text_instruction": self.encoder.text_prompt,
            "normalize": self.encoder.normalize,
            "max_length": self.encoder.model.max_seq_length,
        }

    def _get_query_embedding(self, query: str) -> list[float]:
        return self.encoder.embed([query], self.encoder.query_prompt)[0]

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await in_thread(self._get_query_embedding, query)

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return self.encoder.embed(texts, self.encoder.text_prompt)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return await in_thread(self._get_text_embeddings, texts)

    def __getstate__(self) -> dict[Any, Any]:
        return BaseModel.__getstate__(self)  # LlamaIndex's would serialise the weights twice
