"""The engines and retrievers that `IndexNode`s lead to run only once their link has been chosen."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, IndexNode, NodeWithScore, QueryBundle
from pydantic import BaseModel, Field

from llama_index_hybrid_rerank.compat.objects import afollowed, followed, with_links_swapped
from llama_index_hybrid_rerank.support.calls import Dependency

Hits = list[NodeWithScore]


class Closed(BaseModel):
    """Stands in a link's `obj`. On the node, it outlasts fusion and any postprocessor.

    It is a model with no field to dump, so that a listener can still serialise the node.
    """

    dependency: Any = Field(exclude=True, repr=False)
    run: Callable[[QueryBundle], Hits] = Field(exclude=True, repr=False)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self


def closed_object(node: BaseNode) -> Closed | None:
    return node.obj if isinstance(node, IndexNode) and isinstance(node.obj, Closed) else None


def leaving_closed(
    retriever: BaseRetriever, timeout: float | None, passing: Callable[[Hits], Hits]
) -> BaseRetriever:
    """A copy that returns the links to engines and retrievers. One to a node costs nothing."""

    def run(link: NodeWithScore, query: QueryBundle) -> Hits:
        try:
            hits = followed(retriever, [link], query)
        except NotImplementedError:
            hits = asyncio.run(afollowed(retriever, [link], query))
        return passing(hits)

    def close(link: NodeWithScore, target: object) -> NodeWithScore | None:
        node = link.node
        if not (
            isinstance(node, IndexNode) and isinstance(target, BaseQueryEngine | BaseRetriever)
        ):
            return None
        dependency = Dependency(f"object {node.index_id}", (target,), timeout)
        closed = Closed(dependency=dependency, run=partial(run, link))
        return link.model_copy(update={"node": node.model_copy(update={"obj": closed})})

    return with_links_swapped(retriever, close)


def closed_links(lists: Iterable[Hits]) -> dict[str, BaseNode]:
    return {hit.node_id: hit.node for hits in lists for hit in hits if closed_object(hit.node)}


def with_links(hits: Hits, links: dict[str, BaseNode]) -> Hits:
    """A retriever that lacks the object finds a bare link, which must not outlive the other."""
    return [
        hit.model_copy(update={"node": links[hit.node_id]})
        if hit.node_id in links and not closed_object(hit.node)
        else hit
        for hit in hits
    ]
