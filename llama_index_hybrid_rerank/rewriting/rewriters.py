"""Multi-Query, HyDE and Query2Doc."""

from typing import Any

from llama_index.core.llms.utils import LLMType
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.rewriting.base import Rewriter
from llama_index_hybrid_rerank.rewriting.identifiers import (
    with_identifiers_corrected,
    with_identifiers_restored,
)
from llama_index_hybrid_rerank.rewriting.prompts import MULTI_QUERY_PROMPT, PASSAGE_PROMPT
from llama_index_hybrid_rerank.rewriting.replies import (
    distinct,
    is_cut_repeat,
    parse_passage,
    parse_queries,
)

MAX_QUESTION_REPEATS = 5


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
        if type(num_queries) is not int or num_queries < 2:
            raise ConfigurationError(
                f"num_queries counts the original question, so it must be a whole number of 2 or "
                f"more, not {num_queries!r}"
            )
        super().__init__(llm=llm, prompt=prompt, cache_size=cache_size)
        self.num_queries = num_queries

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
        passage = with_identifiers_corrected(parse_passage(reply, prompt=prompt), question)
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
