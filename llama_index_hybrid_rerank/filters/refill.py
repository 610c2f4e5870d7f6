"""Search deeper until enough hits have passed a check that the search itself cannot make."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from llama_index.core.schema import NodeWithScore

from llama_index_hybrid_rerank.support.deadlines import check_deadline

Found = TypeVar("Found")
Kept = TypeVar("Kept")

GROWTH = 4

logger = logging.getLogger(__name__)


def refill(
    search: Callable[[int], Sequence[Found]],
    keep: Callable[[Sequence[Found]], Iterable[Kept]],
    count: int,
    *,
    max_depth: int | None = None,
) -> list[Kept]:
    """The first `count` that `keep` leaves of `search(depth)`, or all that there are.

    It stops at `max_depth`, with a warning.
    """
    depth = count
    while True:
        check_deadline()
        found = search(depth)
        kept = list(keep(found))
        if len(kept) >= count or len(found) < depth:
            return kept[:count]
        if max_depth is not None and depth >= max_depth:
            logger.warning(
                "Only %d of the %d nearest nodes pass a filter that their store cannot run itself",
                *(len(kept), depth),
            )
            return kept
        depth = min(depth * GROWTH, max_depth or depth * GROWTH)


def deepening(
    search: Callable[[int], Sequence[NodeWithScore]], depth: int, max_depth: int
) -> Iterator[NodeWithScore]:
    """The hits of `search`, each once, for a reader that cannot say how many it will need."""
    seen: set[str] = set()
    while True:
        check_deadline()
        found = search(depth)
        yield from (hit for hit in found if hit.node_id not in seen)
        if len(found) < depth or depth >= max_depth:
            return
        seen.update(hit.node_id for hit in found)
        depth = min(depth * GROWTH, max_depth)
