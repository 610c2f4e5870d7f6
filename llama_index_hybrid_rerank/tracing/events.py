"""The event that every stage of a query sends through LlamaIndex's instrumentation."""

import json
from collections.abc import Sequence
from typing import Any, Literal, Self

from llama_index.core.bridge.pydantic import Field, field_serializer
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.schema import NodeWithScore

StageKind = Literal[
    "query",
    "rewrite",
    "retrieve",
    "fuse",
    "rerank",
    "threshold",
    "boost",
    "diversity",
    "parents",
    "answer",
    # Only in traces: the cut to the top n, and a postprocessor that is not ours.
    "cut",
    "postprocess",
]


class StageEvent(BaseEvent):
    """One finished stage: the ids and scores that went in and came out. No passage text."""

    kind: StageKind
    name: str
    query: str
    seconds: float
    before_ids: list[str] = Field(default_factory=list)
    before_scores: list[float | None] = Field(default_factory=list)
    after_ids: list[str] = Field(default_factory=list)
    after_scores: list[float | None] = Field(default_factory=list)
    details: dict[str, Any] = Field(default_factory=dict)
    degraded: list[str] = Field(default_factory=list)
    error: str | None = None

    @classmethod
    def class_name(cls) -> str:
        return "StageEvent"

    @classmethod
    def between(
        cls, before: Sequence[NodeWithScore], after: Sequence[NodeWithScore], **fields: Any
    ) -> Self:
        return cls(
            before_ids=[hit.node.node_id for hit in before],
            before_scores=[hit.score for hit in before],
            after_ids=[hit.node.node_id for hit in after],
            after_scores=[hit.score for hit in after],
            **fields,
        )

    @property
    def is_ranking(self) -> bool:
        """Whether this kind of stage puts out a list of passages."""
        return self.kind not in ("query", "rewrite", "answer")

    @property
    def dropped_ids(self) -> list[str]:
        """The nodes that went in and did not come out."""
        kept = set(self.after_ids if self.is_ranking else self.before_ids)
        return [node_id for node_id in self.before_ids if node_id not in kept]

    def rank_of(self, node_id: str) -> int | None:
        """The node's place in this stage's output, from 1."""
        return self.after_ids.index(node_id) + 1 if node_id in self.after_ids else None

    @field_serializer("details")
    def _details_as_one_value(self, details: dict[str, Any]) -> str:
        # Flattened, they would pass OpenTelemetry's 128 attributes and push the ids out.
        return json.dumps(details, ensure_ascii=False, default=str)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
