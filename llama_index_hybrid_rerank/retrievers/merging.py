"""Fuse lists of hits: nodes to the keys that `ranking` orders, and its entries back to nodes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from llama_index.core.schema import BaseNode, NodeWithScore

from llama_index_hybrid_rerank import ranking
from llama_index_hybrid_rerank.results import pin_count, scored_hit, text_of

NodeKey: TypeAlias = Callable[[BaseNode], Hashable]


class Merged(NamedTuple):
    """The hits, best first; by node id, what each list gave it; and each list's weight."""

    hits: list[NodeWithScore]
    shares: dict[str, Mapping[int, float]]
    weights: list[float]


def merge_hits(
    lists: Sequence[Sequence[NodeWithScore]],
    *,
    mode: str,
    weights: Sequence[float] | None = None,
    traits: Sequence[ranking.Traits] | None = None,
    rrf_k: float = 60,
    top_k: int | None = None,
    pinned: Sequence[NodeWithScore] = (),
    key: NodeKey | None = None,
) -> Merged:
    """New hits for the best `top_k` nodes of best-first `lists`, which are left as they are.

    The `pinned` nodes come first, even if no list holds them.
    """
    identify = _identity(key)
    keyed = [[(identify(hit.node), hit.score) for hit in hits] for hits in lists]
    searches = list(
        map(ranking.Search, keyed, weights or repeat(1.0), traits or repeat(ranking.Traits()))
    )
    # Under a key function a node of another id may share the key, but not the code.
    holders: dict[str, list[tuple[int, BaseNode]]] = {}
    pins: dict[str, int] = {}
    for hit in pinned:
        name = identify(hit.node)
        holders.setdefault(name, []).append((-pin_count(hit), hit.node))
        pins[name] = max(pins.get(name, 0), pin_count(hit))
    entries = ranking.fused(searches, pins, mode=mode, rrf_k=rrf_k, depth=top_k)
    entries = ranking.first(entries, top_k)

    copies: dict[str, list[tuple[int, BaseNode]]] = {entry.key: [] for entry in entries}
    for hits, search in zip(lists, searches, strict=True):
        if search.weight:
            for place, (name, _) in enumerate(search.scores):
                if name in copies:
                    copies[name].append((place, hits[place].node))

    nodes = [_survivor(holders.get(entry.key) or copies[entry.key]) for entry in entries]
    return Merged(
        list(map(scored_hit, nodes, entries)),
        {node.node_id: entry.shares for node, entry in zip(nodes, entries, strict=True)},
        ranking.search_weights(searches, mode),
    )


def _identity(key: NodeKey | None) -> Callable[[BaseNode], str]:
    if key is None:
        return attrgetter("id_")
    return lambda node: repr(key(node))


def _survivor(copies: list[tuple[int, BaseNode]]) -> BaseNode:
    """The best-placed copy. Content settles a tie, so that the retrievers' order cannot."""
    best = min(place for place, _ in copies)
    tied = [node for place, node in copies if place == best]
    return tied[0] if len(tied) == 1 else min(tied, key=_content)


def _content(node: BaseNode) -> tuple[str, ...]:
    return (
        node.node_id,
        text_of(node),
        repr(node.metadata),
        repr(node.relationships),
        repr(node.excluded_llm_metadata_keys),
        str(node.embedding is None),
    )
