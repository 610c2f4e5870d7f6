"""Finding the nodes behind a retriever or an engine."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode

from llama_index_hybrid_rerank.compat.engines import combined_retrievers, wrapped_parts
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever
from llama_index_hybrid_rerank.stores.base import LexicalStore

logger = logging.getLogger("llama_index_hybrid_rerank")

_MAX_DEPTH = 6

Corpus = Callable[[], Iterable[BaseNode]]
"""Gives every node of the index, afresh on each call."""


def corpus_of(system: object, depth: int = 0) -> Corpus | None:
    """A way to list what `system` searches, or None if it has none that is known."""
    if isinstance(system, DenseRetriever):
        system = system._view
    elif isinstance(system, VectorStoreIndex):
        system = IndexView(system)
    if isinstance(system, IndexView | LexicalStore):
        try:
            next(iter(system.iter_nodes()))
        except Exception as error:  # Each store that cannot list its nodes says so in its own way.
            logger.debug("Labels are not checked against the index: %r", error)
            return None
        return system.iter_nodes
    if depth > _MAX_DEPTH:
        return None
    for part in wrapped_parts(system):
        if corpus := corpus_of(part, depth + 1):
            return corpus
    corpora = [corpus_of(retriever, depth + 1) for retriever in combined_retrievers(system)]
    known = [corpus for corpus in corpora if corpus]

    def every_branch() -> Iterator[BaseNode]:
        for corpus in known:
            yield from corpus()

    return every_branch if known and len(known) == len(corpora) else None
