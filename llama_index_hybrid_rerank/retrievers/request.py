"""The searches that one question needs, and what came of them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from typing import Any

from llama_index.core.llms import LLM
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.compat.blocking import llm_blocks, on_own_loop
from llama_index_hybrid_rerank.errors import HybridRerankError
from llama_index_hybrid_rerank.ranking import Traits
from llama_index_hybrid_rerank.results import pin_count
from llama_index_hybrid_rerank.retrievers.branch import Branch, Hits
from llama_index_hybrid_rerank.retrievers.fan_out import Service, Task
from llama_index_hybrid_rerank.rewriting.base import Rewriter


class SkippedError(HybridRerankError):
    """Never raised: it names, for logs and traces, what a degraded request went on without."""


@dataclass(frozen=True)
class HitList:
    """What one retriever found for one query."""

    name: str
    hits: Hits
    query_weight: float
    branch: Branch


class Request:
    """Hands out a question's tasks, and gathers their results and failures."""

    def __init__(self, question: QueryBundle, branches: Sequence[Branch], *, degrade: bool) -> None:
        self.question = question
        self.failures: list[SkippedError] = []
        self._branches = [branch for branch in branches if branch.weight > 0]
        self._degrade = degrade
        self._rewrites: dict[Service, list[QueryBundle]] = {}
        self._results: dict[tuple[Branch, Hashable], Hits | Exception | None] = {}
        self._matches: Hits = []

    def searches(self, query: QueryBundle) -> Iterator[Task[Any]]:
        """A task for each retriever that has not yet been given the same query."""
        for branch in self._branches:
            key = (branch, branch.signature(query))
            if key not in self._results:
                self._results[key] = None
                yield Task(
                    branch.service,
                    *branch.calls(query),
                    on_result=partial(self._results.__setitem__, key),
                    on_error=partial(self._search_failed, key),
                )

    def rewriting(self, rewriter: Rewriter, service: Service, default_llm: LLM | None) -> Task[Any]:
        """The task that asks the LLM, and leads to the searches for its rewrites."""
        llm, text = rewriter.resolved_llm(default_llm), self.question.query_str
        self._rewrites[service] = []

        def search_rewrites(queries: list[QueryBundle]) -> list[Task[Any]]:
            self._rewrites[service] = queries
            return [task for query in queries for task in self.searches(query)]

        arewrite = partial(rewriter.arewrite, text, default_llm=llm)
        return Task(
            service,
            partial(rewriter.rewrite, text, default_llm=llm),
            partial(on_own_loop, arewrite) if llm_blocks(llm) else arewrite,
            on_result=search_rewrites,
            on_error=partial(self._failed, service),
            urgent=True,
        )

    def lookup(self, exact_matches: Callable[[str], Hits], service: Service) -> Task[Any]:
        """The task that finds the nodes that hold the question's rare identifiers."""
        return Task(
            service,
            partial(exact_matches, self.question.query_str),
            None,
            on_result=self._matches.extend,
            on_error=partial(self._failed, service),
        )

    def rewrites(self) -> list[QueryBundle]:
        return [query for queries in self._rewrites.values() for query in queries]

    def rankings(self, original_weight: float) -> list[HitList]:
        """The lists that came back, in a fixed order. If none did, the first error is raised."""
        queries = [("", self.question, original_weight)]
        for service, rewrites in self._rewrites.items():
            for number, query in enumerate(rewrites, 1):
                label = service.name if len(rewrites) == 1 else f"{service.name} {number}"
                queries.append((f" ({label})", query, 1.0))
        lists, errors = [], []
        for suffix, query, weight in queries:
            for branch in self._branches:
                outcome = self._results[branch, branch.signature(query)]
                if isinstance(outcome, Exception):
                    errors.append(outcome)
                elif outcome is not None:
                    name = branch.service.name + suffix
                    lists.append(HitList(name, outcome, weight, branch))
        if errors and not lists:
            raise errors[0]
        return lists

    def traits(self, lists: Sequence[HitList]) -> list[Traits]:
        """For adaptive fusion. Trust is earned on the question, and holds for its rewrites too."""
        trust = dict.fromkeys(self._branches, 1.0)
        for branch in self._branches:
            hits = self._results[branch, branch.signature(self.question)]
            if isinstance(hits, list):
                trust[branch] = branch.trust(self.question.query_str, hits)
        return [Traits(trust[one.branch], one.branch.is_exhausted(one.hits)) for one in lists]

    def pinned(self) -> Hits:
        """Our own exact matches, and those of nested fusions for the question as it was asked."""
        outcomes = [self._results[b, b.signature(self.question)] for b in self._branches]
        # Pinned hits lead their list, so the rest of it need not be read.
        leaders = [takewhile(pin_count, hits) for hits in outcomes if isinstance(hits, list)]
        return list(chain(self._matches, *leaders))

    def _search_failed(self, key: tuple[Branch, Hashable], error: Exception) -> None:
        self._results[key] = error
        self._failed(key[0].service, error)

    def _failed(self, service: Service, error: Exception) -> None:
        if not self._degrade:
            raise error
        self.failures.append(SkippedError(f"{service.name} ({type(error).__name__}: {error})"))
