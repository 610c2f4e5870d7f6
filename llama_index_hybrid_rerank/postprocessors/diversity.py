"""Drop copies, so that the passages below them reach the LLM."""

from collections import defaultdict
from typing import Any

from llama_index.core.bridge.pydantic import ConfigDict, Field, ValidationError
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.postprocessors.near_copies import SeenPassages
from llama_index_hybrid_rerank.results import Candidates, pin_count, rescored
from llama_index_hybrid_rerank.support.options import invalid_options
from llama_index_hybrid_rerank.tracing.stage import stage


class DiversityFilter(BaseNodePostprocessor):
    """Keeps the first of each group of copies, in order and with its score. Needs no model.

    A copy has only sentences of an earlier passage, and the same metadata as the LLM sees it,
    a file's name and dates aside. Passages that differ in one word are both kept.

    Args:
        top_n: How many distinct passages to return. By default, all of them.
        threshold: How much of the earlier passage a copy must repeat.

    Example:
        >>> stages = [CrossEncoderRerank(top_n=20), DiversityFilter(top_n=5)]
        >>> engine = index.as_query_engine(similarity_top_k=30, node_postprocessors=stages)
    """

    model_config = ConfigDict(extra="forbid")

    top_n: int | None = Field(default=None, ge=1)
    threshold: float = Field(default=0.85, gt=0, le=1)

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise invalid_options(type(self).__name__, error) from None

    @classmethod
    def class_name(cls) -> str:
        return "DiversityFilter"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        query = query_bundle.query_str if query_bundle else ""
        # Equal texts can hold different codes in their metadata, which their pins then show.
        seen: dict[int, SeenPassages] = defaultdict(lambda: SeenPassages(self.threshold, query))
        with stage("diversity", self.class_name(), query=query, before=nodes) as filtering:
            distinct = Candidates(nodes).first(
                self.top_n, lambda hit: seen[pin_count(hit)].add_if_new(hit.node)
            )
            filtering.after = kept = [rescored(nodes[at], nodes[at].score) for at in distinct]
        return kept
