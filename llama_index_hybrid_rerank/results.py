"""Scored hits: the mark of those that hold a code, and their way to `ranking` and back."""

from collections.abc import Callable, Sequence

from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore

from llama_index_hybrid_rerank import ranking


class PinnedNode(NodeWithScore):
    """A hit that holds rare codes of the question, and so stays ahead of those with fewer.

    The mark is on the hit, not in the node's metadata, which would change hashes and prompts.
    """

    exact_matches: int = 1
    lift: float = 0.0  # the part of the score that the pin added


def pin_count(hit: NodeWithScore) -> int:
    return hit.exact_matches if isinstance(hit, PinnedNode) else 0


def scored_hit(node: BaseNode, entry: ranking.Entry) -> NodeWithScore:
    if entry.pins:
        return PinnedNode(node=node, score=entry.score, exact_matches=entry.pins, lift=entry.lift)
    return NodeWithScore(node=node, score=entry.score)


def rescored(hit: NodeWithScore, score: float | None) -> NodeWithScore:
    """A copy of `hit`, pin included, with another score."""
    return hit.model_copy(update={"score": None if score is None else float(score)})


def text_of(node: BaseNode) -> str:
    return node.get_content(MetadataMode.NONE)


class Candidates:
    """Hits as entries that `ranking` can order, each with its position as its key."""

    def __init__(self, hits: Sequence[NodeWithScore]) -> None:
        self._hits = hits
        self.entries = [
            ranking.Entry(at, hit.score, pin_count(hit), getattr(hit, "lift", 0.0))
            for at, hit in enumerate(hits)
        ]

    def text(self, position: int) -> str:
        return text_of(self._hits[position].node)

    def pool(self, size: int | None) -> list[int]:
        """The positions of the hits that a reranker reads, with a pool of this size."""
        return [entry.key for entry in ranking.pool(self.entries, size, self.text)]

    def hits_in(self, order: Sequence[ranking.Entry]) -> list[NodeWithScore]:
        """Copies of the hits, in this order and with its scores."""
        hits = [rescored(self._hits[entry.key], entry.score) for entry in order]
        for hit, entry in zip(hits, order, strict=True):
            if isinstance(hit, PinnedNode):
                hit.lift = entry.lift
        return hits

    def first(
        self, count: int | None, keep: Callable[[NodeWithScore], bool] = lambda _: True
    ) -> list[int]:
        """The positions of the first `count` hits to `keep`, which is asked no more than needed."""
        kept = (entry for entry in self.entries if keep(self._hits[entry.key]))
        return [entry.key for entry in ranking.first(kept, count)]
