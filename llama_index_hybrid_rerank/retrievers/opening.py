"""Run the objects that a final list of hits leads to, and put what they give in their places."""

from collections.abc import Iterator
from functools import partial

from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.retrievers.branch import Hits, own_copy
from llama_index_hybrid_rerank.retrievers.objects import Closed, closed_object
from llama_index_hybrid_rerank.retrievers.request import SkippedError, failure_of
from llama_index_hybrid_rerank.support.calls import Call, arun_all, run_all
from llama_index_hybrid_rerank.tracing.stage import Stage, stage


class Opening:
    """The closed objects in `hits`, side by side and each once. At most `limit` hits come out."""

    def __init__(self, hits: Hits, question: QueryBundle, limit: int, *, degrade: bool) -> None:
        self._hits, self._question, self._limit, self._degrade = hits, question, limit, degrade
        self._objects: dict[int, Closed] = {}
        for hit in hits:
            if closed := closed_object(hit.node):
                self._objects.setdefault(_identity(closed), closed)
        self._found: dict[int, Hits] = {}
        self._failures: list[SkippedError] = []

    def run(self) -> Hits:
        if not self._objects:
            return self._hits
        with self._stage() as opening:
            run_all(self._calls())
            return self._placed(opening)

    async def arun(self) -> Hits:
        if not self._objects:
            return self._hits
        with self._stage() as opening:
            await arun_all(self._calls())
            return self._placed(opening)

    def _stage(self) -> Stage:
        return stage("postprocess", "objects", query=self._question.query_str, before=self._hits)

    def _calls(self) -> Iterator[Call]:
        """In threads, since the async methods of many engines and retrievers block."""
        for key, closed in self._objects.items():
            run = partial(closed.run, own_copy(self._question))
            yield Call(closed.dependency, run, partial(self._ran, key))

    def _ran(self, key: int, call: Call) -> None:
        if failure_of("retrieve", call, self._failures, degrade=self._degrade) is None:
            self._found[key] = call.result()

    def _placed(self, opening: Stage) -> Hits:
        """Each takes its link's score, since its own is on another scale than the list's."""
        for failure in self._failures:
            opening.degrade(failure)
        placed: Hits = []
        for hit in self._hits:
            if closed := closed_object(hit.node):
                found = self._found.pop(_identity(closed), [])
                placed += [hit.model_copy(update={"node": one.node}) for one in found]
            else:
                placed.append(hit)
        best = {hit.node_id: hit for hit in reversed(placed)}
        opening.after = hits = [hit for hit in placed if best[hit.node_id] is hit][: self._limit]
        return hits


def _identity(closed: Closed) -> int:
    return id(closed.dependency.owners[0])
