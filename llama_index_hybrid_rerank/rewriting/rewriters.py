"""Multi-Query, HyDE and Query2Doc."""

import re
from difflib import get_close_matches
from functools import cache
from typing import Any

from llama_index.core.llms.utils import LLMType
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.rewriting.base import Rewriter
from llama_index_hybrid_rerank.rewriting.replies import (
    distinct,
    is_cut_repeat,
    parse_passage,
    parse_queries,
)
from llama_index_hybrid_rerank.support.checks import checked_count

MAX_QUESTION_REPEATS = 5
MAX_IDENTIFIERS = 16
_LOOKALIKE = 0.7

# Told to "rewrite" or "copy" anything, a small model tends to give the query back unchanged.
MULTI_QUERY_PROMPT = (
    "A user searched for: {query}\n"
    "\n"
    "Suggest {num_queries} other short search queries that would find the same information, each "
    "with different words or synonyms. Use the same language as the user, and leave codes and "
    "numbers unchanged. Reply only with the queries, one on each line."
)

PASSAGE_PROMPT = (
    "A user searched for: {query}\n"
    "\n"
    "Write one paragraph of about 60 words from a document that explains this and gives the "
    "answer. Use the same language as the user, and leave codes and numbers unchanged. Reply only "
    "with the paragraph."
)


class MultiQuery(Rewriter):
    """Searches several rephrasings of the question, written in its language by one LLM call.

    Args:
        llm: The model. Unset: the retriever's, else `Settings.llm`.
        num_queries: How many queries are searched, counting the original.
        prompt: A prompt with `{query}` and `{num_queries}`, the number of rephrasings.
        cache_size: For how many questions the rephrasings are kept.

    Example:
        HybridFusionRetriever.from_index(index, expansions=[MultiQuery(llm=llm, num_queries=3)])
    """

    name = "multi_query"
    prompt_key = "query_gen_prompt"
    default_prompt = MULTI_QUERY_PROMPT

    def __init__(
        self,
        *,
        llm: LLMType | None = None,
        num_queries: int = 4,
        prompt: str | BasePromptTemplate | None = None,
        cache_size: int = 1024,
    ) -> None:
        super().__init__(llm=llm, prompt=prompt, cache_size=cache_size)
        self.num_queries = checked_count(
            "num_queries, which counts the original question,", num_queries, minimum=2
        )

    def _variables(self, question: str) -> dict[str, Any]:
        return {**super()._variables(question), "num_queries": self.num_queries - 1}

    def _parse(self, reply: str, question: str, prompt: str) -> list[str]:
        queries = distinct(parse_queries(reply, prompt=prompt), known=[question])
        if queries and is_cut_repeat(queries[-1], [question, *queries[:-1]]):
            queries.pop()
        intact = (with_identifiers_restored(query, question) for query in queries)
        return distinct(intact, known=[question])[: self.num_queries - 1]

    def _query(self, text: str, question: str) -> QueryBundle:
        return QueryBundle(text)


class _PassageRewriter(Rewriter):
    default_prompt = PASSAGE_PROMPT

    def _parse(self, reply: str, question: str, prompt: str) -> list[str]:
        passage = _with_identifiers_corrected(parse_passage(reply, prompt=prompt), question)
        return distinct([passage], known=[question])


class HyDE(_PassageRewriter):
    """Embeds a hypothetical answer in place of the question. Lexical search keeps the question.

    Gao, Ma, Lin and Callan, "Precise Zero-Shot Dense Retrieval without Relevance Labels", 2022.

    Args:
        llm: The model. Unset: the retriever's, else `Settings.llm`.
        prompt: A prompt with `{query}`.
        cache_size: For how many questions the answers are kept.

    Example:
        HybridFusionRetriever.from_index(index, expansions=[HyDE(llm=llm)])
    """

    name = "hyde"
    prompt_key = "hyde_prompt"

    def _query(self, text: str, question: str) -> QueryBundle:
        return QueryBundle(question, custom_embedding_strs=[text])


class Query2Doc(_PassageRewriter):
    """Searches the question followed by a hypothetical answer, both densely and lexically.

    Wang, Yang and Wei, "Query2doc: Query Expansion with Large Language Models", 2023.

    Args:
        llm: The model. Unset: the retriever's, else `Settings.llm`.
        prompt: A prompt with `{query}`.
        cache_size: For how many questions the answers are kept.

    Example:
        HybridFusionRetriever.from_index(index, expansions=[Query2Doc(llm=llm)])
    """

    name = "query2doc"
    prompt_key = "query2doc_prompt"

    def _query(self, text: str, question: str) -> QueryBundle:
        # BM25 counts every term alike, so a long answer would drown a question said only once.
        repeats = min(MAX_QUESTION_REPEATS, max(1, round(len(text) / len(question))))
        return QueryBundle(
            "\n".join([*[question] * repeats, text]), custom_embedding_strs=[f"{question}\n{text}"]
        )


def _with_identifiers_corrected(text: str, question: str) -> str:
    """`text`, with each miscopied identifier of the question put right.

    An LLM that turns CVE-2024-1234 into CVE-2024-1243 would have us search for another flaw.
    """
    wanted = _identifiers(question)
    for term, spelling in _missing(text, wanted).items():
        others = {t: written for t, written in _identifiers(text).items() if t not in wanted}
        for other in get_close_matches(term, others, n=1, cutoff=_LOOKALIKE):
            text = spelling.join(re.split(rf"(?<!\w){re.escape(others[other])}(?!\w)", text))
    return text


def with_identifiers_restored(text: str, question: str) -> str:
    """`text` corrected, and followed by the question's identifiers that it left out."""
    text = _with_identifiers_corrected(text, question)
    return " ".join([text, *_missing(text, _identifiers(question)).values()])


def _missing(text: str, wanted: dict[str, str]) -> dict[str, str]:
    held = set(_analyzer()(text)) if wanted else set()
    return {term: spelling for term, spelling in wanted.items() if term not in held}


def _identifiers(text: str) -> dict[str, str]:
    """Each identifier's term and its spelling in the text, less those inside a longer one."""
    terms = set(_analyzer().identifiers(text)[:MAX_IDENTIFIERS])
    spans = [(start, -end, term) for term, start, end in _analyzer().spans(text) if term in terms]
    found: dict[str, str] = {}
    reached = 0
    for start, negated_end, term in sorted(spans):
        if -negated_end > reached:
            reached = -negated_end
            found.setdefault(term, text[start:reached])
    return found


@cache
def _analyzer() -> Analyzer:
    return Analyzer()
