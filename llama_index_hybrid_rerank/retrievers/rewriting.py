"""The rewriters of a fusion retriever, from its `expansions` and its `num_queries`."""

from collections.abc import Iterator, Sequence

from llama_index.core.llms import LLM
from llama_index.core.llms.utils import LLMType
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.mixin import PromptMixinType
from llama_index.core.settings import Settings

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.retrievers.branch import numbered
from llama_index_hybrid_rerank.retrievers.request import Request
from llama_index_hybrid_rerank.rewriting.base import Expansion, Rewriter, as_llm
from llama_index_hybrid_rerank.rewriting.own import AnyExpansion, as_expansion
from llama_index_hybrid_rerank.rewriting.rewriters import MultiQuery
from llama_index_hybrid_rerank.support.calls import Call, Dependency
from llama_index_hybrid_rerank.support.checks import checked_count, checked_list


def checked_rewriters(expansions: Sequence[AnyExpansion] | None) -> list[Expansion]:
    given = checked_list("expansions", () if expansions is None else expansions, object, "[HyDE()]")
    return list(map(as_expansion, given))


class Rewriting:
    """The rewriters in use.

    Attributes:
        multi_query: The `MultiQuery` among the expansions, else the one `num_queries` turns on.
    """

    def __init__(
        self,
        expansions: Sequence[AnyExpansion] | None,
        *,
        num_queries: int,
        prompt: str | BasePromptTemplate | None,
        llm: LLMType | None,
        timeout: float | None,
    ) -> None:
        self.num_queries = checked_count("num_queries", num_queries)
        self._expansions = checked_rewriters(expansions)
        rewriters = list(self._expansions)
        given = next((r for r in rewriters if isinstance(r, MultiQuery)), None)
        if given is None:
            self.multi_query = MultiQuery(num_queries=max(2, self.num_queries), prompt=prompt)
            if self.num_queries > 1:
                rewriters.insert(0, self.multi_query)
        elif prompt is None and self.num_queries in (1, given.num_queries):
            self.multi_query = given
        else:
            raise ConfigurationError(
                "num_queries and query_gen_prompt contradict the MultiQuery in expansions: "
                "give them to that MultiQuery instead"
            )
        names = numbered(rewriter.name for rewriter in rewriters)
        self._rewriters = dict(zip(names, rewriters, strict=True))
        self._llm = as_llm(llm) if rewriters else llm
        self._timeout = timeout

    def with_num_queries(self, count: int) -> "Rewriting":
        return self._rebuilt(count, self._llm)

    def with_llm(self, llm: LLMType | None) -> "Rewriting":
        return self._rebuilt(self.num_queries, llm)

    def _rebuilt(self, count: int, llm: LLMType | None) -> "Rewriting":
        return Rewriting(
            self._expansions,
            num_queries=count,
            prompt=None if self.multi_query in self._expansions else self.multi_query.prompt,
            llm=llm,
            timeout=self._timeout,
        )

    @property
    def rephrases(self) -> bool:
        return self.multi_query in self._rewriters.values()

    def default_llm(self) -> LLM:
        return as_llm(self._llm) or Settings.llm

    def llm_of(self, rewriter: Rewriter) -> LLM:
        return rewriter.resolved_llm(as_llm(self._llm))

    def calls(self, request: Request, override: Expansion | None = None) -> Iterator[Call]:
        """`override` takes the place of the `MultiQuery` that `num_queries` turns on."""
        rewriters = list(self._rewriters.items())
        if override is not None:
            rewriters = [(override.name, override), *self._given().items()]
        for name, rewriter in rewriters:
            work = rewriter._work(request.question, self._llm, on_loop=request.on_loop)
            yield request.rewriting(work, Dependency(name, work.owners, self._timeout))

    def prompt_modules(self) -> PromptMixinType:
        return {**self._given()}

    def _given(self) -> dict[str, Expansion]:
        return {name: one for name, one in self._rewriters.items() if one in self._expansions}
