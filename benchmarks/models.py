"""Real models whose outputs are kept on disk, for quality runs. Never time these."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import MockLLM

from llama_index_hybrid_rerank import CrossEncoderRerank, HybridConfig, hybrid_query_engine
from llama_index_hybrid_rerank.inference.source import default_embedding
from llama_index_hybrid_rerank.pipeline import HybridQueryEngine
from llama_index_hybrid_rerank.postprocessors.cross_encoder import default_model
from llama_index_hybrid_rerank.ranking import logit, sigmoid
from llama_index_hybrid_rerank.support.files import cache_dir

MAX_TOKENS = 512


def remembered(
    scope: str, inputs: Sequence[str], compute: Callable[[list[str]], Sequence[Any]]
) -> list[Any]:
    """`compute(inputs)`, called only on the inputs that have no stored result in `scope`."""
    folder = cache_dir("benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    keys = {text: hashlib.sha256(f"{scope}\0{text}".encode()).digest() for text in inputs}
    with closing(sqlite3.connect(folder / "results.sqlite", timeout=600)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value TEXT)")
        found = {
            text: json.loads(row[0])
            for text, key in keys.items()
            for row in database.execute("SELECT value FROM results WHERE key = ?", [key])
        }
        if missing := [text for text in keys if text not in found]:
            found.update(zip(missing, compute(missing), strict=True))
            with database:
                database.executemany(
                    "REPLACE INTO results VALUES (?, ?)",
                    [(keys[text], json.dumps(found[text])) for text in missing],
                )
    return [found[text] for text in inputs]


class CachedEmbedding(BaseEmbedding):
    def _embed(self, texts: list[str], e5_prefix: str) -> list[list[float]]:
        def embed(missing: list[str]) -> Any:
            model = _sentence_transformer(self.model_name)
            return model.encode(missing, batch_size=8, normalize_embeddings=True).tolist()

        prefix = e5_prefix if "/e5-" in self.model_name else ""
        return remembered(self.model_name, [prefix + text for text in texts], embed)

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return self._embed(texts, "passage: ")

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._embed([query], "query: ")[0]

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_query_embedding(query)


def cached_embedding(language: str, name: str | None = None) -> CachedEmbedding:
    return CachedEmbedding(model_name=name or default_embedding(language), embed_batch_size=512)


class CachedRerank(CrossEncoderRerank):
    """The real class, whose model is asked only about the texts that it has never read."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._scorer = _CachedScorer(self._scorer, self)


class _CachedScorer:
    def __init__(self, scorer: Any, reranker: CrossEncoderRerank) -> None:
        self._scorer, self._model = scorer, reranker.model
        self.backend = scorer.backend
        self._scope = reranker.model + (" fast" if reranker.precision == "fast" else "")
        self._windows = 1 if reranker.max_windows == 1 else None

    def logits(
        self, query: str, texts: Sequence[str], excerpt: Callable[[int], str] | None
    ) -> list[float]:
        texts = list(map(excerpt, range(len(texts)))) if excerpt else texts
        pairs = _tokenizer(self._model).encode_batch([(query, text) for text in texts])
        long = [text for text, pair in zip(texts, pairs, strict=True) if len(pair) > MAX_TOKENS]
        # A pair that fits has one score, whatever happens to longer ones.
        scores = self._scores(query, sorted(set(texts) - set(long)), windows=1)
        scores |= self._scores(query, long, self._windows)
        return [logit(scores[text]) for text in texts]

    def _scores(self, query: str, texts: list[str], windows: int | None) -> dict[str, float]:
        def compute(missing: list[str]) -> list[float]:
            return list(map(sigmoid, self._scorer.logits(query, missing)))

        scope = f"{self._scope}\0{windows}\0{query}"
        return dict(zip(texts, remembered(scope, texts, compute), strict=True))


def default_engine(
    index: VectorStoreIndex, language: str, *, cached: bool = True, **options: Any
) -> HybridQueryEngine:
    """`hybrid_query_engine(index, **options)`, with scores cached on disk, or else not at all."""
    live = {name: options.pop(name) for name in ("embed_model", "expansions") if name in options}
    config = HybridConfig(language=language, **options)
    if not config.rerank:
        return hybrid_query_engine(index, llm=MockLLM(), config=config, **live)
    reranker = (CachedRerank if cached else CrossEncoderRerank)(
        model=config.reranker_model or default_model(language),
        reading=config.reading,
        precision=config.precision,
        cache_size=0,
    )
    # Every field is given, so that none is taken from the reranker.
    config = HybridConfig(**config.model_dump())
    return hybrid_query_engine(index, llm=MockLLM(), config=config, reranker=reranker, **live)


@cache
def _sentence_transformer(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name)


@cache
def _tokenizer(name: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
