"""Chunks of one size, whatever the document's structure."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import Field, model_validator

from llama_index_hybrid_rerank.chunking.base import Chunker, Limit, check_overlap
from llama_index_hybrid_rerank.chunking.cutter import Boundary, Cutter, Text
from llama_index_hybrid_rerank.chunking.nodes import ChunkSpan
from llama_index_hybrid_rerank.chunking.outline import Section


class FixedChunker(Chunker):
    """Fills each chunk with as many whole words as fit, and overlaps it with the one before.

    Args:
        chunk_size: The most tokens in a chunk.
        chunk_overlap: The most tokens repeated from the chunk before; by default an eighth of
            ``chunk_size``.

    It also takes ``language``, ``tokenizer`` and ``count_metadata``, as every `Chunker` does.

    Example:
        >>> nodes = FixedChunker(chunk_size=256, chunk_overlap=32)(documents)
    """

    chunk_overlap: int | None = Field(default=None, ge=0, strict=True)

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        check_overlap(self.chunk_overlap or 0, self.chunk_size)
        return self

    def split(self, text: Text, sections: Sequence[Section], limit: Limit) -> Iterator[ChunkSpan]:
        first = sections[0].start
        whole = Section(first, first, first, sections[-1].end, ())
        size = min(limit(section.path) for section in sections)
        overlap = size // 8 if self.chunk_overlap is None else self.chunk_overlap
        starts = [section.start for section in sections]
        for start, end in Cutter(text, whole, size, [Boundary.WORD]).pieces(overlap):
            touched = sections[bisect_right(starts, start) - 1 : bisect_left(starts, end)]
            yield ChunkSpan(start, end, tuple(section.path for section in touched))
