"""Postings, scoring and top k, with no knowledge of LlamaIndex.

An index is an `IndexSnapshot`: a few immutable `Segment`s, each with a mask of the documents that
are still alive. A write returns a new snapshot, so readers need no lock. Statistics count live
documents only, which makes scores independent of the order of the writes.
"""

from llama_index_hybrid_rerank.bm25.building import AnalyzedDocument, build_segments
from llama_index_hybrid_rerank.bm25.scoring import Scoring
from llama_index_hybrid_rerank.bm25.segment import LiveSegment, Segment
from llama_index_hybrid_rerank.bm25.snapshot import Address, IndexSnapshot

__all__ = [
    "Address",
    "AnalyzedDocument",
    "IndexSnapshot",
    "LiveSegment",
    "Scoring",
    "Segment",
    "build_segments",
]
