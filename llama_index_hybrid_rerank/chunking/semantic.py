"""Chunks that end where the subject changes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from llama_index.core import Settings
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.embeddings.loading import load_embed_model
from numpy.typing import NDArray
from pydantic import Field, SerializeAsAny

from llama_index_hybrid_rerank.chunking.base import Chunker, Limit
from llama_index_hybrid_rerank.chunking.cutter import Boundary, Cutter, Text
from llama_index_hybrid_rerank.chunking.nodes import ChunkSpan
from llama_index_hybrid_rerank.chunking.outline import Section
from llama_index_hybrid_rerank.errors import ConfigurationError

Floats = NDArray[np.floating[Any]]

_LEAST_RISE = 0.01  # in cosine distance; near-identical sentences differ by less
_EMBEDDING_BATCH = 512


class SemanticChunker(Chunker):
    """Cuts where the embeddings of neighbouring sentences diverge, and at every heading.

    A run on one subject that passes ``chunk_size`` is cut at the widest gap that keeps the chunk
    within it.

    Args:
        embed_model: Embeds each sentence once; by default ``Settings.embed_model``.
        chunk_size: The most tokens in a chunk.
        breakpoint_deviations: A gap is a cut when it stands this many standard deviations above
            the document's mean gap. Lower values give smaller chunks.

    It also takes ``language``, ``tokenizer`` and ``count_metadata``, as every `Chunker` does.

    Example:
        >>> nodes = SemanticChunker(embed_model=embed_model, chunk_size=256)(documents)
    """

    embed_model: SerializeAsAny[BaseEmbedding] = Field(default_factory=lambda: Settings.embed_model)
    breakpoint_deviations: float = Field(default=1.0, ge=0, allow_inf_nan=False)

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> Self:
        """Undo `to_dict`. Pass ``embed_model``, unless `Settings` has it or LlamaIndex loads it."""
        if isinstance(saved := (data | kwargs).get("embed_model"), dict):
            kwargs["embed_model"] = _saved_embed_model(saved)
        return super().from_dict(data, **kwargs)

    def split(self, text: Text, sections: Sequence[Section], limit: Limit) -> Iterator[ChunkSpan]:
        sentences = [list(_sentences(text, section, limit(section.path))) for section in sections]
        gaps = self._gaps(text.content, sentences)
        threshold = self._threshold(np.concatenate(gaps))
        for section, units, distances in zip(sections, sentences, gaps, strict=True):
            for start, end in _group(text, units, distances, threshold, limit(section.path)):
                yield ChunkSpan(start, end, (section.path,))

    def _gaps(self, content: str, sentences: list[list[tuple[int, int]]]) -> list[Floats]:
        """For each section, the distance across each boundary between its sentences."""
        texts = [content[start:end] for units in sentences if units[1:] for start, end in units]
        vectors = self._embed(texts)
        return [
            _distances(np.array([next(vectors) for _ in units])) if units[1:] else np.empty(0)
            for units in sentences
        ]

    def _embed(self, texts: list[str]) -> Iterator[Floats]:
        for first in range(0, len(texts), _EMBEDDING_BATCH):
            batch = self.embed_model.get_text_embedding_batch(
                texts[first : first + _EMBEDDING_BATCH]
            )
            yield from _unit_length(np.array(batch, dtype=np.float32))

    def _threshold(self, distances: Floats) -> float:
        if not distances.size:
            return np.inf
        rise = max(self.breakpoint_deviations * float(distances.std()), _LEAST_RISE)
        return float(distances.mean()) + rise + 1e-6


def _saved_embed_model(saved: dict[str, Any]) -> BaseEmbedding:
    with suppress(ImportError, ValueError):  # none is set, and the default, OpenAI's, cannot load
        if Settings.embed_model.model_dump() == saved:
            return Settings.embed_model
    try:
        return load_embed_model(saved)
    except ValueError as error:
        raise ConfigurationError(
            f"SemanticChunker was saved with an embedding model ({saved.get('class_name')}) that "
            "LlamaIndex cannot load from a dict; pass it as embed_model=."
        ) from error


def _sentences(text: Text, section: Section, limit: int) -> Iterator[tuple[int, int]]:
    """The section's sentences, a heading with its first one, each cut down to fit the limit."""
    start = section.start
    for end in text.ends(Boundary.SENTENCE, section.start, section.end):
        if end > section.body_start or end == section.end:
            sentence = section._replace(start=start, end=end)
            yield from Cutter(text, sentence, limit).pieces()
            start = text.skip_spaces(end)


def _distances(vectors: Floats) -> Floats:
    """Cosine distance between the two sentences before each gap and the two after it."""
    before, after = vectors[:-1].copy(), vectors[1:].copy()
    before[1:] += vectors[:-2]
    after[:-1] += vectors[2:]
    distances: Floats = 1 - (_unit_length(before) * _unit_length(after)).sum(axis=1)
    return distances


def _unit_length(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


def _group(
    text: Text, sentences: list[tuple[int, int]], gaps: Floats, threshold: float, limit: int
) -> Iterator[tuple[int, int]]:
    """Join sentences into chunks. ``gaps[i]`` lies after sentence ``i``."""
    around = np.pad(gaps, 1)
    is_cut = (gaps > threshold) & (gaps >= around[:-2]) & (gaps > around[2:])
    first = 0
    for cut in [*np.flatnonzero(is_cut).tolist(), len(sentences) - 1]:
        offset = first
        ends = [end for _, end in sentences[first : cut + 1]]
        while first <= cut:
            start, least = sentences[first]
            reach = text.tokens.furthest_end(start, ends, limit) or least
            last = offset + bisect_left(ends, reach)
            if last < cut:
                # Only the later half is searched, so that the cap leaves no scraps.
                half = (first + last) // 2
                widest = last - int(np.argmax(gaps[half : last + 1][::-1]))
                if text.tokens.fits(start, sentences[widest][1], limit):
                    last = widest
            yield start, sentences[last][1]
            first = last + 1
