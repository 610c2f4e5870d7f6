"""The embedding models that the commands run on this machine."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.embeddings import BaseEmbedding

from llama_index_hybrid_rerank.chunking.model_limits import sentence_transformer_of
from llama_index_hybrid_rerank.errors import ConfigurationError, MissingExtraError
from llama_index_hybrid_rerank.inference.question_encoder import (
    QuestionEncoder,
    load_question_encoder,
)
from llama_index_hybrid_rerank.inference.source import ModelSource, default_embedding, locate_model
from llama_index_hybrid_rerank.support.concurrency import in_thread
from llama_index_hybrid_rerank.support.extras import require

# The E5 models were trained with these prefixes, and their files do not say so.
_E5 = re.compile(r"(?:^|[-/])e5-(?:small|base|large)(?!-instruct)")
_E5_PREFIXES = {"query_instruction": "query: ", "text_instruction": "passage: "}


class _ExportedEmbedding(BaseEmbedding):
    """Embeds questions without torch, and loads the original model only if given a passage."""

    _encode: QuestionEncoder = PrivateAttr()
    _original: Callable[[], BaseEmbedding] = PrivateAttr()

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._encode(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await in_thread(self._encode, query)

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._original().get_text_embedding(text)


def question_embedding(source: ModelSource, original: Callable[[], BaseEmbedding]) -> BaseEmbedding:
    """A model that embeds as `original()` does, and that seldom has to call it."""
    encoder = load_question_encoder(source, lambda: sentence_transformer_of(original()))
    if encoder is None:
        return original()
    model = _ExportedEmbedding(model_name=source.name)
    model._encode, model._original = encoder, original
    return model


def locate_embedding(name: str | None, language: str) -> ModelSource:
    """Pin a model's name or folder, or the language's default, to one version."""
    name = name or default_embedding(language)
    if "/" not in name and not Path(name).is_dir():
        name = f"sentence-transformers/{name}"
    return locate_model(name)


def load_embedding(name: str | None, language: str) -> BaseEmbedding:
    """A `HuggingFaceEmbedding`, from the cache that other Hugging Face libraries use."""
    source = locate_embedding(name, language)
    huggingface = require("llama_index.embeddings.huggingface", extra="local")
    hub_cache = require("huggingface_hub.constants", extra="local").HF_HUB_CACHE
    try:
        model: BaseEmbedding = huggingface.HuggingFaceEmbedding(
            model_name=source.name,
            revision=None if source.is_folder else source.version,
            cache_folder=os.environ.get("SENTENCE_TRANSFORMERS_HOME", hub_cache),
            embed_batch_size=256,  # it sorts each batch by length, which saves padding
            **(_E5_PREFIXES if _E5.search(source.name) else {}),
        )
    except ImportError as error:
        raise MissingExtraError(
            f"{source.name} needs a package that is missing: {error}"
        ) from error
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"Cannot load {source.name} for embedding: {error}") from error
    return model
