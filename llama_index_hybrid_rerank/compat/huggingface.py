"""The local model inside a `HuggingFaceEmbedding`, which has no public way to it."""

from typing import Any

from llama_index.core.embeddings import BaseEmbedding


def wrapped_sentence_transformer(embed_model: object) -> Any | None:
    """The `SentenceTransformer` that does the embedding, or None if there is none.

    Its `prompts` hold the embedding's instructions, as "query" and "text".
    """
    inner = getattr(embed_model, "_model", None)
    if isinstance(inner, BaseEmbedding):  # a wrapper around another embedding model
        return wrapped_sentence_transformer(inner)
    return inner if hasattr(inner, "max_seq_length") else None
