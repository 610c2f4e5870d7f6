"""The embedding models that the commands run on this machine."""

import os
from functools import lru_cache
from pathlib import Path

from llama_index.core.embeddings import BaseEmbedding
from pydantic import Field

from llama_index_hybrid_rerank.compat.huggingface import wrapped_sentence_transformer
from llama_index_hybrid_rerank.errors import ConfigurationError, MissingExtraError
from llama_index_hybrid_rerank.inference.question_encoder import (
    QuestionEncoder,
    load_question_encoder,
)
from llama_index_hybrid_rerank.inference.source import (
    ModelSource,
    default_embedding,
    locate_model,
    unlisted_prompts,
)
from llama_index_hybrid_rerank.support.calls import in_thread
from llama_index_hybrid_rerank.support.extras import require


class _ExportedEmbedding(BaseEmbedding):
    """Embeds questions without torch, and loads the original model only if given a passage."""

    source: ModelSource = Field(exclude=True)
    encoder: QuestionEncoder = Field(exclude=True, repr=False)

    def _get_query_embedding(self, query: str) -> list[float]:
        return self.encoder(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await in_thread(self, self.encoder, query)

    def _get_text_embedding(self, text: str) -> list[float]:
        return load_embedding(self.source).get_text_embedding(text)


def question_embedding(source: ModelSource) -> BaseEmbedding:
    """A model that embeds as `load_embedding(source)` does, and that seldom has to load it."""
    encoder = load_question_encoder(
        source, lambda: wrapped_sentence_transformer(load_embedding(source))
    )
    if encoder is None:
        return load_embedding(source)
    return _ExportedEmbedding(model_name=source.name, source=source, encoder=encoder)


def locate_embedding(name: str | None, language: str) -> ModelSource:
    """Pin a model's name or folder, or the language's default, to one version."""
    name = name or default_embedding(language)
    if "/" not in name and not Path(name).is_dir():
        name = f"sentence-transformers/{name}"
    return locate_model(name)


@lru_cache(maxsize=1)
def load_embedding(source: ModelSource) -> BaseEmbedding:
    """A `HuggingFaceEmbedding`, from the cache that other Hugging Face libraries use."""
    prompts = unlisted_prompts(source.name)
    huggingface = require("llama_index.embeddings.huggingface", extra="local")
    hub_cache = require("huggingface_hub.constants", extra="local").HF_HUB_CACHE
    try:
        model: BaseEmbedding = huggingface.HuggingFaceEmbedding(
            model_name=source.name,
            revision=None if source.is_folder else source.version,
            cache_folder=os.environ.get("SENTENCE_TRANSFORMERS_HOME", hub_cache),
            embed_batch_size=256,  # it sorts each batch by length, which saves padding
            query_instruction=prompts.get("query"),
            text_instruction=prompts.get("text"),
        )
    except ImportError as error:
        raise MissingExtraError(
            f"{source.name} needs a package that is missing: {error}"
        ) from error
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"Cannot load {source.name} for embedding: {error}") from error
    return model
