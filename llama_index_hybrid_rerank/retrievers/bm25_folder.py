"""A `BM25Retriever` in a folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.filters.meaning import filters_as_json, filters_from_json
from llama_index_hybrid_rerank.retrievers.bm25_stock import (
    STOCK_OPTIONS_FILE,
    pattern_tokenizer,
    read_stock_folder,
)
from llama_index_hybrid_rerank.stores.base import LexicalStore, settings_of
from llama_index_hybrid_rerank.stores.embedded.backends import read_options
from llama_index_hybrid_rerank.stores.embedded.store import SAVED_FILE, STORE_FILE, BM25Store
from llama_index_hybrid_rerank.stores.settings import RequestedSettings


def save_folder(
    folder: Path,
    store: LexicalStore,
    *,
    similarity_top_k: int,
    filters: MetadataFilters | None,
    token_pattern: str | None,
    questions: dict[str, Any],
) -> None:
    """Everything goes into one file, which replaces the last one in a single step."""
    if not isinstance(store, BM25Store):
        copy = BM25Store(**vars(settings_of(store)))
        copy.add(store.iter_nodes())
        store = copy
    options = {
        "similarity_top_k": similarity_top_k,
        "filters": filters and filters_as_json(filters),
        "token_pattern": token_pattern,
        "analyzer": store.analyzer.settings(),
        "questions": questions,
    }
    store._save(folder / SAVED_FILE, options)


def load_folder(
    folder: Path, *, language: str | None, analyzer: Analyzer | None, encoding: str
) -> tuple[dict[str, Any], str | None]:
    """The arguments of the retriever in the folder, and its token pattern."""
    if os.path.isfile(saved := folder / SAVED_FILE):
        analyzer = analyzer or _pattern_analyzer(read_options(saved))
        store, options = BM25Store._load(
            saved, RequestedSettings(language=language, analyzer=analyzer)
        )
        return {
            "store": store,
            "similarity_top_k": options["similarity_top_k"],
            "filters": options["filters"] and filters_from_json(options["filters"]),
            **options.get("questions", {}),
        }, options["token_pattern"]
    if os.path.isfile(folder / STOCK_OPTIONS_FILE):
        stock = read_stock_folder(folder, encoding)
        if language is None and analyzer is None:
            language = stock.language()
        store = BM25Store(language=language, analyzer=analyzer, k1=stock.k1, b=stock.b)
        store.add(stock.nodes)
        top_k = stock.similarity_top_k
        return {"store": store, "similarity_top_k": top_k, "verbose": stock.verbose}, None
    if os.path.isfile(folder / STORE_FILE):
        return {"store": BM25Store(folder, language=language, analyzer=analyzer)}, None
    raise StoreError(
        f"There is no saved BM25 retriever in {folder}. Save one with persist(), or open a "
        "store's own file with BM25Store(path)."
    )


def _pattern_analyzer(options: dict[str, Any]) -> Analyzer | None:
    """A tokenizer cannot be saved, but one that came from a pattern can be made again."""
    if options["token_pattern"] is None:
        return None
    settings = {**options["analyzer"], "tokenizer": pattern_tokenizer(options["token_pattern"])}
    return Analyzer.from_settings(settings)
