"""Chunkers by name, sized for an embedding model."""

from typing import Any

from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.storage.docstore import BaseDocumentStore

from llama_index_hybrid_rerank.chunking.base import Chunker
from llama_index_hybrid_rerank.chunking.fixed import FixedChunker
from llama_index_hybrid_rerank.chunking.late import LateChunker
from llama_index_hybrid_rerank.chunking.model_limits import reading_limit
from llama_index_hybrid_rerank.chunking.parent_child import ParentChildChunker
from llama_index_hybrid_rerank.chunking.recursive import RecursiveChunker
from llama_index_hybrid_rerank.chunking.semantic import SemanticChunker
from llama_index_hybrid_rerank.errors import ConfigurationError

STRATEGIES = ("fixed", "recursive", "semantic", "late", "parent-child")
DEFAULT_STRATEGY = "recursive"

_LARGEST_DEFAULT_CHUNK = 512
_LARGEST_DEFAULT_CHILD = 128


def make_chunker(
    name: str,
    *,
    language: str,
    embed_model: BaseEmbedding,
    chunk_size: int | None = None,
    docstore: BaseDocumentStore | None = None,
) -> Chunker:
    """The chunker of a strategy, measuring with the model's own tokenizer where it has one.

    By default a chunk and its metadata fill what the model reads, up to 512 tokens, or 128 for
    a child. ``docstore`` receives the parents of "parent-child" and is otherwise unused.
    """
    check_strategy(name)
    limit = reading_limit(embed_model)
    largest = _LARGEST_DEFAULT_CHILD if name == "parent-child" else _LARGEST_DEFAULT_CHUNK
    size = min(limit.tokens, largest) if limit else largest
    options: dict[str, Any] = {
        "language": language,
        "chunk_size": size if chunk_size is None else chunk_size,
        "tokenizer": limit.tokenizer if limit else None,
        "count_metadata": chunk_size is None and name != "late",
    }
    match name:
        case "fixed":
            return FixedChunker(**options)
        case "recursive":
            return RecursiveChunker(**options)
        case "semantic":
            return SemanticChunker(embed_model=embed_model, **options)
        case "late":
            return LateChunker(embed_model=embed_model, **options)
        case _:
            if docstore is None:
                raise ConfigurationError('The strategy "parent-child" needs a docstore.')
            return ParentChildChunker(docstore=docstore, **options)


def check_strategy(name: str) -> None:
    if name not in STRATEGIES:
        raise ConfigurationError(f"Unknown chunker {name!r}. Use one of {', '.join(STRATEGIES)}.")


def index_embed_model(chunker: Chunker, embed_model: BaseEmbedding) -> BaseEmbedding:
    """The model to give an index of this chunker's nodes."""
    if isinstance(chunker, ParentChildChunker) and chunker.child_chunker:
        chunker = chunker.child_chunker
    return chunker.embed_model if isinstance(chunker, LateChunker) else embed_model
