"""Ranked lists to one list. Arithmetic only: nothing here knows about nodes or LlamaIndex."""

from llama_index_hybrid_rerank.fusion.combine import (
    ADAPTIVE,
    MODES,
    Fused,
    RankedList,
    checked_mode,
    checked_rrf_k,
    checked_weights,
    fuse,
)

__all__ = [
    "ADAPTIVE",
    "MODES",
    "Fused",
    "RankedList",
    "checked_mode",
    "checked_rrf_k",
    "checked_weights",
    "fuse",
]
