"""Finding the nodes behind a retriever or an engine."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode

from llama_index_hybrid_rerank.evaluation.labels.judge import Corpus
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.stores.base import LexicalStore

logger = logging.getLogger("llama_index_hybrid_rerank")

# Where LlamaIndex's retrievers and engines, and ours, keep what they search.
_ATTRIBUTES = ("index", "_index", "_view", "store", "retriever", "_retriever")
_MAX_DEPTH = 6


def corpus_of(system: object, depth: int = 0) -> Corpus | None:
    """A way to list what `system` searches, or None if it has none that is known."""
    if isinstance(system, VectorStoreIndex):
        system = IndexView(system)
    if isinstance(system, IndexView | LexicalStore):
        try:
            next(iter(system.iter_nodes()))
        except Exception as error:  # Each store that cannot list its nodes says so in its own way.
            logger.debug("Labels are not checked against the index: %r", error)
            return None
        return system.iter_nodes
    if system is None or depth > _MAX_DEPTH:
        return None
    for attribute in _ATTRIBUTES:
        if corpus := corpus_of(getattr(system, attribute, None), depth + 1):
            return corpus
    branches = getattr(system, "_retrievers", None)
    corpora = [corpus_of(one, depth + 1) for one in branches] if isinstance(branches, list) else []
    known = [corpus for corpus in corpora if corpus]

    def every_branch() -> Iterator[BaseNode]:
        for corpus in known:
            yield from corpus()

    return every_branch if known and len(known) == len(corpora) else None
