"""What all rerankers share: threshold, blend, timeout, failures and events."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

from llama_index.core.bridge.pydantic import ConfigDict, Field, PrivateAttr
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, QueryBundle

from llama_index_hybrid_rerank import ranking
from llama_index_hybrid_rerank.compat.blocking import overrides
from llama_index_hybrid_rerank.compat.postprocessors import PicklablePostprocessor
from llama_index_hybrid_rerank.errors import InputError, RerankError
from llama_index_hybrid_rerank.results import Candidates, Interpretation, interpretation_of
from llama_index_hybrid_rerank.support.calls import Dependency, acall, call, in_thread
from llama_index_hybrid_rerank.support.options import CheckedOptions
from llama_index_hybrid_rerank.tracing.scopes import count_overload
from llama_index_hybrid_rerank.tracing.stage import stage

dispatcher = get_dispatcher(__name__)

# Sent where a blank text must be scored, since one makes some providers refuse the whole request.
BLANK_STAND_IN = "-"
RETRIEVAL_SCORE = "retrieval_score"  # the metadata key that LlamaIndex's rerankers use

_running: ContextVar["_Reranking | None"] = ContextVar("reranking", default=None)


class IncompleteScoresError(RerankError):
    """The model judged only some passages. `scores` has None for those it failed on."""

    def __init__(self, message: str, scores: Sequence[float | None] = ()) -> None:
        super().__init__(message)
        self.scores = scores


@dataclass
class Run:
    """What a reranker's `score` may want beyond its arguments."""

    query_bundle: QueryBundle
    hits: Sequence[NodeWithScore]
    details: dict[str, Any] = field(default_factory=dict)  # these reach the trace


@dataclass
class _Identity:
    """Shared by a reranker and its shallow copies, such as an engine's."""


@dataclass
class _Reranking:
    run: Run
    meant: Interpretation
    nodes: list[BaseNode]
    scores: Sequence[float | None] = ()
    result: Sequence[NodeWithScore] = ()


class BaseRerank(CheckedOptions, PicklablePostprocessor):
    """A reranker. A subclass supplies `score`, and `ascore` if it has real async."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    top_n: int = Field(default=5, ge=1, description="How many passages to return.")
    min_score: float | None = Field(
        default=None, allow_inf_nan=False, description="Drop passages the model scores lower."
    )
    blend: float = Field(
        default=0.0, ge=0, le=1, description="The first stage's weight in the final order."
    )
    reranker_weight: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="In place of blend, after adaptive fusion: 1 is what the model deserves.",
    )
    passages_read: int | None = Field(
        default=None, ge=1, description="How many passages the model reads. The rest follow them."
    )
    timeout: float | None = Field(
        default=None, gt=0, allow_inf_nan=False, description="Seconds to wait for scores."
    )
    on_error: Literal["raise", "degrade"] = Field(
        default="raise", description="'degrade' keeps the first stage's order after a failure."
    )

    _identity: _Identity = PrivateAttr(default_factory=_Identity)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "blend":  # It would have no effect beside the weight that an engine set.
            self.reranker_weight = None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy that differs in more than the shared options may call another server."""
        duplicate = super().model_copy(update=update, deep=deep)
        if (update or {}).keys() - BaseRerank.model_fields.keys():
            duplicate._identity = _Identity()
        return duplicate

    @property
    def model_name(self) -> str:
        """What does the scoring: a threshold holds for this model only."""
        return str(getattr(self, "model", None) or self.class_name())

    @abstractmethod
    def score(self, query: str, nodes: Sequence[BaseNode]) -> Sequence[float | None]:
        """The model's score for each node, higher is better. None drops a node."""

    async def ascore(self, query: str, nodes: Sequence[BaseNode]) -> Sequence[float | None]:
        """`score`, without blocking the event loop."""
        return await in_thread(self._identity, self.score, query, nodes)

    def for_blending(self, scores: Sequence[float]) -> Sequence[float]:
        """The model's scores on the scale that mixes best with the first stage's."""
        return scores

    def as_logits(self, scores: Sequence[float]) -> Sequence[float]:
        """The model's scores as log-odds that a passage is relevant."""
        return ranking.guessed_logits(self.for_blending(scores))

    def _score_as_meant(
        self, meant: Interpretation, nodes: Sequence[BaseNode]
    ) -> Sequence[float | None]:
        """`score`, for a question that may have corrections and synonyms."""
        return self.score(meant.glossed(), nodes)

    def _finds_blank(self, node: BaseNode) -> bool:
        """Whether the model is spared this node, which then goes last."""
        return False

    def _blank(self, entries: Sequence[ranking.Entry], node: Callable[[Any], BaseNode]) -> set[Any]:
        return {one.key for one in entries if not one.pins and self._finds_blank(node(one.key))}

    def _pool(
        self, entries: Sequence[ranking.Entry], blank: set[Any], text: ranking.Texts
    ) -> list[Any]:
        """The keys of the passages that the model reads."""
        readable = [entry for entry in entries if entry.key not in blank]
        return [entry.key for entry in ranking.pool(readable, self.passages_read, text)]

    def _keeps_retrieval_score(self) -> bool:
        """Whether the nodes that come back carry the first stage's score."""
        return False

    def _backing(self) -> tuple[object, ...]:
        """What `score` waits on. Rerankers that wait on the same share one bound."""
        return (self._identity,)

    def _awaits(self) -> bool:
        """Whether `ascore` is more than `score` in a thread."""
        return overrides(self, BaseRerank, "ascore")

    def _label(self) -> str:
        """For errors and traces. A user's subclass seldom has a `class_name` of its own."""
        is_named = overrides(self, BaseRerank, "class_name")
        return self.class_name() if is_named else type(self).__name__

    def _dependency(self) -> Dependency:
        return Dependency(self._label(), self._backing(), self.timeout)

    def _current_run(self, query: str, nodes: Sequence[BaseNode]) -> Run:
        """The run that `score` was called for, or a new one if it was called directly."""
        reranking = _running.get()
        if reranking is not None and reranking.nodes is nodes:
            return reranking.run
        hits = [NodeWithScore(node=node) for node in nodes]
        return Run(QueryBundle(query), hits)

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        with self._reranking(nodes, query_bundle) as job:
            if job.nodes:
                score = partial(self._score_as_meant, job.meant, job.nodes)
                job.scores = call(self._dependency(), score)
        return list(job.result)

    @dispatcher.span
    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        with self._reranking(nodes, query_bundle) as job:
            if job.nodes:
                score: Callable[[], Any] = partial(self._score_as_meant, job.meant, job.nodes)
                if awaits := self._awaits():
                    score = partial(self.ascore, job.meant.glossed(), job.nodes)
                job.scores = await acall(self._dependency(), score, awaits=awaits)
        return list(job.result)

    @contextmanager
    def _reranking(
        self, hits: list[NodeWithScore], query_bundle: QueryBundle | None
    ) -> Iterator[_Reranking]:
        """Everything around the model's call, which the caller makes, sync or async."""
        if query_bundle is None:
            raise InputError(f"{self.class_name()} needs query_bundle= or query_str=")
        query = query_bundle.query_str
        given = Candidates(hits)
        blank = self._blank(given.entries, given.node)
        read = self._pool(given.entries, blank, given.text)
        run = Run(query_bundle, [hits[at] for at in read])
        meant = interpretation_of(hits, query)
        if (glossed := meant.glossed()) != query:
            run.query_bundle = replace(query_bundle, query_str=glossed)
            run.details["question"] = glossed
        job = _Reranking(run, meant, [hit.node for hit in run.hits])
        with self._announced(job):
            with stage("rerank", self._label(), query=query, before=hits) as reranking:
                reranking.details = run.details
                running = _running.set(job)
                try:
                    yield job
                    scores = dict(
                        zip(read, checked_scores(job.scores, len(read), self), strict=True)
                    )
                    order = ranking.with_blanks_last(given.entries, blank, scores, self, given.text)
                except Exception as error:
                    count_overload("rerank", reranking.name, error)
                    if self.on_error == "raise":
                        raise
                    reranking.degrade(error)
                    order, scores = self._salvage(given, blank, read, error)
                    error.__traceback__ = None  # or its frames keep the hits until a collection
                finally:
                    _running.reset(running)
                reranking.after = given.hits_in(order)
                judged = {at: score for at, score in scores.items() if score is not None}
                model_scores = {hits[at].node_id: score for at, score in judged.items()}
                run.details.update(model_scores=model_scores, top_n=self.top_n)
                if reranking.listening and judged and self.reranker_weight is not None:
                    weight, _ = ranking.weighed(judged, self, given.text)
                    run.details["weights"] = {"fusion": 1.0, "logit": weight}
            if self.min_score is not None and (judged or (blank and not read)):
                with stage("threshold", "min_score", query=query, before=reranking.after) as step:
                    order = ranking.passing(order, scores, self.min_score)
                    step.after = given.hits_in(order)
                    step.details["min_score"] = self.min_score
            order = ranking.first(order, self.top_n)
            job.result = given.hits_in(order)
            if self._keeps_retrieval_score():
                for hit, entry in zip(job.result, order, strict=True):
                    hit.node = with_retrieval_score(hit.node, hits[entry.key].score)

    @contextmanager
    def _announced(self, job: _Reranking) -> Iterator[None]:
        """The events and callbacks that LlamaIndex's own rerankers send."""
        hits, model = list(job.run.hits), self.model_name
        dispatcher.event(
            ReRankStartEvent(
                query=job.run.query_bundle, nodes=hits, top_n=self.top_n, model_name=model
            )
        )
        payload: dict[str, Any] = {
            EventPayload.NODES: hits,
            EventPayload.MODEL_NAME: model,
            EventPayload.QUERY_STR: job.run.query_bundle.query_str,
            EventPayload.TOP_K: self.top_n,
        }
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as callback:
            yield
            callback.on_end(payload={EventPayload.NODES: job.result})
        dispatcher.event(ReRankEndEvent(nodes=list(job.result)))

    def _salvage(
        self, given: Candidates, blank: set[int], read: Sequence[int], error: Exception
    ) -> tuple[list[ranking.Entry], dict[int, float | None]]:
        """An order from whatever scores a failure left, and those scores."""
        partial = error.scores if isinstance(error, IncompleteScoresError) else ()
        scores = dict(zip(read, partial, strict=False))
        if not (known := [score for score in partial if score is not None]):
            return given.entries, {}
        filled = {at: min(0.0, *known) if score is None else score for at, score in scores.items()}
        return ranking.with_blanks_last(given.entries, blank, filled, self, given.text), scores


def with_retrieval_score(node: BaseNode, score: float | None) -> BaseNode:
    """A copy. Models are not shown the score: it would change prompts, and tell copies apart."""
    hidden = {
        name: list(dict.fromkeys([*getattr(node, name), RETRIEVAL_SCORE]))
        for name in ("excluded_llm_metadata_keys", "excluded_embed_metadata_keys")
    }
    return node.model_copy(update={"metadata": node.metadata | {RETRIEVAL_SCORE: score}, **hidden})


def embeds_nothing(node: BaseNode) -> bool:
    """Whether the text and metadata that rerank models read are empty or only white space."""
    return not node.get_content(MetadataMode.EMBED).strip()


def checked_scores(
    scores: Sequence[float | None], count: int, reranker: BaseRerank
) -> list[float | None]:
    """A reranker's scores for `count` nodes as plain floats, if they can be ranked by."""
    if len(scores) != count:
        raise RerankError(f"{reranker.model_name} gave {len(scores)} scores for {count} nodes")
    floats = [None if score is None else float(score) for score in scores]
    if not all(score is None or math.isfinite(score) for score in floats):
        raise RerankError(f"{reranker.model_name} gave a score that is not a finite number")
    return floats
