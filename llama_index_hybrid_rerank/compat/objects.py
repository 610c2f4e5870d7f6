"""How LlamaIndex's retrievers follow an `IndexNode` to the object that it leads to."""

import copy
from collections.abc import Callable
from typing import Any

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, IndexNode, NodeWithScore, QueryBundle

Hits = list[NodeWithScore]


def object_of(retriever: BaseRetriever, node: BaseNode) -> Any:
    """What `retriever` would follow `node` to, if anything."""
    if not isinstance(node, IndexNode):
        return None
    return node.obj or retriever.object_map.get(node.index_id)


def with_links_swapped(
    retriever: BaseRetriever, swap: Callable[[NodeWithScore, Any], NodeWithScore | None]
) -> BaseRetriever:
    """A copy whose `retrieve` gives `swap(hit, object)` for a link, and follows it only on None."""

    def prepared(hit: NodeWithScore) -> NodeWithScore:
        target = object_of(retriever, hit.node)
        if target is None or (other := swap(hit, target)) is None:
            return hit
        # An object that is itself a hit is returned as it is.
        return NodeWithScore(node=hit.node.model_copy(update={"obj": other}))

    def handle(query_bundle: QueryBundle, nodes: Hits) -> Hits:
        return followed(retriever, list(map(prepared, nodes)), query_bundle)

    view = copy.copy(retriever)
    vars(view)["_handle_recursive_retrieval"] = handle
    return view


def followed(retriever: BaseRetriever, hits: Hits, query: QueryBundle) -> Hits:
    """The stock last step of `retrieve`: each link becomes its object's hits, and repeats go."""
    return BaseRetriever._handle_recursive_retrieval(retriever, query, hits)


async def afollowed(retriever: BaseRetriever, hits: Hits, query: QueryBundle) -> Hits:
    return await BaseRetriever._ahandle_recursive_retrieval(retriever, query, hits)
