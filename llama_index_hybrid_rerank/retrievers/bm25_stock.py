"""The arguments and saved folders of LlamaIndex's own BM25 retriever, in our terms."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import Stemmer
from llama_index.core.schema import BaseNode, MetadataMode

from llama_index_hybrid_rerank.analysis import Analyzer, detect_language, resolve_language
from llama_index_hybrid_rerank.compat.node_layout import node_from_payload
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError

STOCK_TOKEN_PATTERN = r"(?u)\b\w\w+\b"
STOCK_OPTIONS_FILE = "retriever.json"

# The stock retriever hands these to bm25s. We show no progress, never pickle, always raise, and
# read saved nodes on demand, so no value of theirs changes a result.
_EITHER_WAY = ("show_progress", "leave_progress", "allow_pickle")
SAVING_FLAGS = (*_EITHER_WAY, "raise_on_serialization_error")
LOADING_FLAGS = (*_EITHER_WAY, "load_vocab", "verbosity")
_FILE_NAMES = {
    "data_name": "data.csc.index.npy",
    "indices_name": "indices.csc.index.npy",
    "indptr_name": "indptr.csc.index.npy",
    "vocab_name": "vocab.index.json",
    "params_name": "params.index.json",
    "nnoc_name": "nonoccurrence_array.index.npy",
    "corpus_name": "corpus.jsonl",
}

# No two Snowball algorithms stem all of these alike.
_PROBES = (
    "generously dying informações naciones nationalement nazionali häusern lichamelijke "
    "flickorna bilenes undersøgelse taloissa házakban kitapları copiilor книгами књигама "
    "ανθρώπους المكتبات लड़कियाँ किताबहरू மரங்கள் pelajaran etxeetan vaikams mbróg "
    "գրքերը קינדער domach knihami raamatutega librojn"
)


def refuse_bm25s_parts(existing_bm25: object, corpus_weight_mask: Sequence[float] | None) -> None:
    if existing_bm25 is not None:
        raise ConfigurationError(
            "existing_bm25 holds bm25s's terms, which differ from ours. Pass store= or nodes=, or "
            "open the stock retriever's folder with from_persist_dir."
        )
    if corpus_weight_mask is not None and len(corpus_weight_mask):
        raise ConfigurationError(
            "corpus_weight_mask counts on the nodes' positions, which a store does not keep. Hide "
            "nodes with filters=, and weigh them with MetadataBoost."
        )


def check_bm25s_options(method: str, options: Mapping[str, Any], flags: Sequence[str]) -> None:
    """Of the keywords of bm25s's `save` and `load`, refuse those that would change something."""
    for name, value in options.items():
        if name in _FILE_NAMES:
            if value != _FILE_NAMES[name]:
                raise ConfigurationError(
                    f"{name} cannot be chosen: give each retriever a folder of its own as path. In "
                    f"a stock folder, rename {value!r} to {_FILE_NAMES[name]!r}."
                )
        elif name == "override_params":
            if value:
                raise ConfigurationError(
                    "override_params cannot change a saved store. Add its nodes to a "
                    "BM25Store(k1=, b=, method=), and pass that as store=."
                )
        elif name not in flags:
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")


def analyzer_for(
    *,
    language: str | Sequence[str] | None,
    stemmer: Any,
    skip_stemming: bool,
    token_pattern: str | None,
    tokenizer: Callable[[str], Iterable[str]] | None,
) -> Analyzer:
    """The analyzer that the stock arguments describe. There, `language` may list stop words."""
    options: dict[str, Any] = {}
    if language is not None and not isinstance(language, str):
        options["stopwords"], language = language, None
    if stemmer is not None:
        # By name, a stemmer can be saved with the index, and tolerates missing accents.
        named = _snowball_language(stemmer)
        options["stemmer"] = named or stemmer
        language = named if language is None else language
    if skip_stemming:
        options["stemmer"] = None
    if token_pattern is not None:
        if tokenizer is not None:
            raise ConfigurationError("Pass token_pattern or tokenizer, not both.")
        tokenizer = pattern_tokenizer(token_pattern)
    return Analyzer("en" if language is None else language, tokenizer=tokenizer, **options)


def pattern_tokenizer(token_pattern: str) -> Callable[[str], list[str]]:
    try:
        pattern = re.compile(token_pattern)
    except (re.error, TypeError) as error:
        raise ConfigurationError(f"token_pattern is not a regular expression: {error}") from error
    return partial(_find_tokens, pattern)  # unlike a closure, it can be pickled


def _find_tokens(pattern: re.Pattern[str], text: str) -> list[str]:
    return pattern.findall(text.lower())


def _snowball_language(stemmer: Any) -> str | None:
    """PyStemmer's objects do not tell their language, so it is read from what they do."""
    if type(stemmer) is not Stemmer.Stemmer:
        return None
    words = _PROBES.split()
    stems = stemmer.stemWords(words)
    names = [
        name for name in Stemmer.algorithms() if Stemmer.Stemmer(name).stemWords(words) == stems
    ]
    try:
        return resolve_language(names[0]) if len(names) == 1 else None
    except ConfigurationError:  # "porter"
        return None


@dataclass(frozen=True)
class StockFolder:
    """What a stock retriever saved. Its postings are of no use to us, as our terms differ."""

    nodes: list[BaseNode]  # less those that its filter hid
    similarity_top_k: int
    verbose: bool
    k1: float
    b: float

    def language(self) -> str:
        """The folder does not record one, so it is detected from nodes all through the corpus."""
        sample = self.nodes[:: len(self.nodes) // 40 + 1]
        return detect_language(" ".join(n.get_content(MetadataMode.NONE)[:500] for n in sample))


def read_stock_folder(folder: Path, encoding: str) -> StockFolder:
    try:
        text = (folder / STOCK_OPTIONS_FILE).read_text(encoding=encoding)
        options = json.loads(text.removeprefix("\ufeff"))
        parameters = json.loads((folder / _FILE_NAMES["params_name"]).read_bytes())
        with (folder / _FILE_NAMES["corpus_name"]).open("rb") as lines:
            nodes = [node_from_payload(json.loads(line)) for line in lines if line.strip()]
        mask = options.get("corpus_weight_mask") or [1] * len(nodes)
        # A lost line would shift the mask onto other nodes, and show those that it should hide.
        if not len(nodes) == len(mask) == parameters["num_docs"]:
            raise ValueError(
                f"corpus.jsonl has {len(nodes)} nodes, the index {parameters['num_docs']} and "
                f"the filter's mask {len(mask)}"
            )
        return StockFolder(
            nodes=[node for node, weight in zip(nodes, mask, strict=True) if weight > 0],
            similarity_top_k=options["similarity_top_k"],
            verbose=options.get("verbose", False),
            k1=parameters["k1"],
            b=parameters["b"],
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise StoreError(
            f"The stock BM25 retriever's files in {folder} are incomplete or damaged "
            f"({type(error).__name__}: {error}). Build the retriever from its nodes again."
        ) from error
