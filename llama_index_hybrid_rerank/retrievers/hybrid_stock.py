"""What code written for `QueryFusionRetriever` reads, sets, calls or overrides."""

import asyncio
import copy
import logging
from collections.abc import Iterator, Sequence

from llama_index.core.llms import LLM
from llama_index.core.prompts import PromptTemplate
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.compat.blocking import llm_blocks, overrides
from llama_index_hybrid_rerank.compat.fusion import (
    STOCK_NUM_QUERIES,
    FusionHooks,
    Results,
    own_fusion,
    own_query_writers,
    own_runners,
)
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.fusion import checked_weights
from llama_index_hybrid_rerank.index.checking import one_request
from llama_index_hybrid_rerank.results import Merged
from llama_index_hybrid_rerank.retrievers.branch import Branch, Hits
from llama_index_hybrid_rerank.retrievers.request import HitList, Request
from llama_index_hybrid_rerank.retrievers.rewriting import Rewriting
from llama_index_hybrid_rerank.rewriting.own import FunctionRewriter, label_of
from llama_index_hybrid_rerank.rewriting.rewriters import MultiQuery
from llama_index_hybrid_rerank.stores.text import check_query
from llama_index_hybrid_rerank.support.calls import Call, arun_all, in_thread, run_all
from llama_index_hybrid_rerank.tracing.stage import stage

logger = logging.getLogger("llama_index_hybrid_rerank")


class Default(int):
    """A number that the caller did not give."""


ONE_QUERY = Default(1)


class StockFusion(FusionHooks):
    """The stock surface of `HybridFusionRetriever`, over its branches and rewriters."""

    on_error: str
    _branches: list[Branch]
    _rewriting: Rewriting

    @property
    def num_queries(self) -> int:
        return self._rewriting.num_queries

    @num_queries.setter
    def num_queries(self, count: int) -> None:
        self._rewriting = self._rewriting.with_num_queries(count)

    @property
    def query_gen_prompt(self) -> str:
        return self._rewriting.multi_query.prompt.get_template()

    @query_gen_prompt.setter
    def query_gen_prompt(self, prompt: str) -> None:
        self._update_prompts({MultiQuery.prompt_key: PromptTemplate(prompt)})

    @property
    def _retrievers(self) -> list[BaseRetriever]:  # type: ignore[override]
        return [branch.retriever for branch in self._branches]

    # A subclass may set these two before it calls our constructor. They are then only its own.

    @property
    def _llm(self) -> LLM:
        return vars(self).get("_llm") or self._rewriting.default_llm()

    @_llm.setter
    def _llm(self, llm: LLM) -> None:
        vars(self)["_llm"] = llm
        if "_rewriting" in vars(self):
            self._rewriting = self._rewriting.with_llm(llm)

    @property
    def _retriever_weights(self) -> list[float]:
        weights = [branch.weight for branch in self._branches]
        return vars(self).get("_retriever_weights") or [one / sum(weights) for one in weights]

    @_retriever_weights.setter
    def _retriever_weights(self, weights: list[float]) -> None:
        if "_branches" in vars(self):
            checked = checked_weights(weights, len(self._branches))
            self._branches = list(map(copy.copy, self._branches))  # views share them
            for branch, weight in zip(self._branches, checked, strict=True):
                branch.weight = weight
        vars(self)["_retriever_weights"] = weights

    @property
    def _degrades(self) -> bool:
        return self.on_error == "degrade"

    def _query_count(self, given: int, expansions: Sequence[object]) -> int:
        """A subclass that writes its own queries expects the stock default, which calls it."""
        if not isinstance(given, Default) or not own_query_writers(self):
            return given
        counts = (one.num_queries for one in expansions if isinstance(one, MultiQuery))
        return next(counts, STOCK_NUM_QUERIES)

    def _warn_of_unused_overrides(self, ours: type) -> None:
        searches_itself = any(overrides(self, ours, name) for name in ("_retrieve", "_aretrieve"))
        if (unused := own_runners(self)) and not searches_itself:
            logger.warning(
                "%s overrides %s, which %s does not call. Override _retrieve and _aretrieve.",
                type(self).__name__,
                " and ".join(unused),
                ours.__name__,
            )

    def _rewriting_calls(self, request: Request) -> Iterator[Call]:
        """An override is looked up for each request, so that it is bound to the view in use."""
        override = None
        if self.num_queries > 1 and (writers := own_query_writers(self)):
            writer = writers[-1 if request.on_loop else 0]
            override = FunctionRewriter(writer, owner=self._rewriting)
        return self._rewriting.calls(request, override)

    def _fused_by_subclass(self, lists: Sequence[HitList]) -> Merged | None:
        """What an override of the mode's method makes of the lists, if there is one."""
        if (fuse := own_fusion(self)) is None:
            return None
        hits = fuse(_as_results(lists, self._branches))
        if not (isinstance(hits, list) and all(isinstance(hit, NodeWithScore) for hit in hits)):
            raise ConfigurationError(
                f"The fusion method of {type(self).__name__} must return a list of NodeWithScore"
            )
        weights = [found.query_weight * found.branch.weight for found in lists]
        return Merged(self._passing(hits), {}, weights)

    def _passing(self, hits: Hits) -> Hits:
        """Those that pass this view's filters, which every branch holds."""
        return self._branches[0].passing(hits)

    def _rephrasings(self, question: str) -> list[QueryBundle]:
        if not self._rewriting.rephrases:
            return []
        return self._rewriting.multi_query.rewrite(question, default_llm=self._rephrasing_llm())

    async def _arephrasings(self, question: str) -> list[QueryBundle]:
        if not self._rewriting.rephrases:
            return []
        llm = self._rephrasing_llm()
        rephrase = self._rewriting.multi_query.arewrite
        if llm_blocks(llm):
            return await in_thread(llm, lambda: asyncio.run(rephrase(question, default_llm=llm)))
        return await rephrase(question, default_llm=llm)

    def _rephrasing_llm(self) -> LLM:
        return self._rewriting.llm_of(self._rewriting.multi_query)

    # The caller of these two fuses and cuts for itself, so objects are opened, as in stock.

    def _results_for(self, queries: list[QueryBundle]) -> Results:
        if not queries:
            return {}
        branches = [branch.opening_objects() for branch in self._branches]
        request = Request(queries[0], branches, degrade=self._degrades, on_loop=False)
        with one_request():
            run_all(_searches(request, queries))
        return _as_results(self._gathered(request), branches)

    async def _aresults_for(self, queries: list[QueryBundle]) -> Results:
        if not queries:
            return {}
        branches = [branch.opening_objects() for branch in self._branches]
        request = Request(queries[0], branches, degrade=self._degrades, on_loop=True)
        with one_request():
            await arun_all(_searches(request, queries))
        return _as_results(self._gathered(request), branches)

    def _gathered(self, request: Request) -> list[HitList]:
        lists = request.rankings(1.0)
        for failure in request.failures:
            with stage("retrieve", type(self).__name__, query=request.question.query_str) as step:
                step.degrade(failure)
        return lists


def _as_results(lists: Sequence[HitList], branches: list[Branch]) -> Results:
    """With copies of the hits, since the stock methods write scores into them."""
    results: Results = {}
    first: dict[str, QueryBundle] = {}
    for found in lists:
        text = found.query.query_str
        if (namesake := first.setdefault(text, found.query)) != found.query:  # as under HyDE
            text = f"{text}\n{label_of(found.query, namesake)}"
        results[text, branches.index(found.branch)] = [hit.model_copy() for hit in found.hits]
    return results


def _searches(request: Request, queries: list[QueryBundle]) -> list[Call]:
    for query in queries:
        check_query(query.query_str)
    return [*request.searches(request.question), *request.further_searches(queries[1:])]
