"""The arguments and saved folders of LlamaIndex's own BM25 retriever, in our terms."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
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

# No two Snowball algorithms stem all of these alike.
_PROBES = (
    "generously dying informações naciones nationalement nazionali häusern lichamelijke "
    "flickorna bilenes undersøgelse taloissa házakban kitapları copiilor книгами књигама "
    "ανθρώπους المكتبات लड़कियाँ किताबहरू மரங்கள் pelajaran etxeetan vaikams mbróg "
    "գրքերը קינדער domach knihami raamatutega librojn"
)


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
        parameters = json.loads((folder / "params.index.json").read_bytes())
        with (folder / "corpus.jsonl").open("rb") as lines:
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
