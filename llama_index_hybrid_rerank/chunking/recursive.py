"""Chunks that follow the document's structure."""

from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import Field, model_validator

from llama_index_hybrid_rerank.chunking.base import Chunker, Limit, check_overlap
from llama_index_hybrid_rerank.chunking.cutter import Cutter, Text
from llama_index_hybrid_rerank.chunking.nodes import ChunkSpan
from llama_index_hybrid_rerank.chunking.outline import Section


class RecursiveChunker(Chunker):
    """Cuts at headings, then paragraphs, sentences, clauses and words, no finer than it must.

    A Markdown section or a statute's article is one chunk where it fits, and no chunk spans two.
    Each chunk records its headings in ``metadata["header_path"]``.

    Args:
        chunk_size: The most tokens in a chunk.
        chunk_overlap: The most tokens repeated from the chunk before, within one section.

    It also takes ``language``, ``tokenizer`` and ``count_metadata``, as every `Chunker` does.

    Example:
        >>> nodes = RecursiveChunker(chunk_size=256, language="pt")(documents)
    """

    chunk_overlap: int = Field(default=0, ge=0, strict=True)

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        check_overlap(self.chunk_overlap, self.chunk_size)
        return self

    def split(self, text: Text, sections: Sequence[Section], limit: Limit) -> Iterator[ChunkSpan]:
        for section in sections:
            for start, end in Cutter(text, section, limit(section.path)).pieces(self.chunk_overlap):
                yield ChunkSpan(start, end, (section.path,))
