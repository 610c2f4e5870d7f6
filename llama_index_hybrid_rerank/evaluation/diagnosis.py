"""Why each question went wrong, in plain words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from llama_index_hybrid_rerank.evaluation.intervals import TIE
from llama_index_hybrid_rerank.evaluation.questions import Question
from llama_index_hybrid_rerank.evaluation.report import QuestionResult, Report

Cause = Literal["never_retrieved", "ranked_low", "reranker_worse", "not_refused"]

EXPLANATIONS: Mapping[Cause, tuple[str, str]] = {
    "never_retrieved": (
        "the right passage was never retrieved",
        "Check the label, the language and the chunking, or rewrite the question; "
        "no reranker can help.",
    ),
    "ranked_low": (
        "the right passage was retrieved but ranked low",
        "Tune the fusion weights and the pool size, or try a stronger reranker.",
    ),
    "reranker_worse": (
        "the reranker made it worse",
        "Lower reranker_weight (or raise blend, under fixed weights), or try another model.",
    ),
    "not_refused": (
        "there is no answer, yet passages were returned",
        "Calibrate a threshold, so that the engine says it found nothing.",
    ),
}


@dataclass(frozen=True)
class Finding:
    """A question that the final system handled badly.

    Attributes:
        result: What the final system returned for it.
        cause: A key of `EXPLANATIONS`.
        ranks: Where each system put the first right passage; None if it had none.
    """

    result: QuestionResult
    cause: Cause
    ranks: Mapping[str, int | None]

    @property
    def question(self) -> Question:
        return self.result.question

    @property
    def explanation(self) -> str:
        return EXPLANATIONS[self.cause][0]


def diagnose(
    reports: Mapping[str, Report], first_stage: Report | None, *, metric: str, top: int
) -> list[Finding]:
    """Findings for the last system, worst first.

    Args:
        reports: The systems, on the same questions.
        first_stage: What the last system's reranker was given, if it has one.
        metric: Decides what counts as worse.
        top: A right passage below this rank is ranked low.
    """
    findings = []
    for position, result in enumerate([*reports.values()][-1].results):
        ranks = {name: r.results[position].ranking.first_relevant for name, r in reports.items()}
        before = None if first_stage is None else first_stage.results[position]
        if cause := _cause(result, before, any(ranks.values()), metric, top):
            findings.append(Finding(result, cause, ranks))
    return sorted(findings, key=lambda f: (f.question.unanswerable, f.result.scores.get(metric, 0)))


def _cause(
    result: QuestionResult, before: QuestionResult | None, found: bool, metric: str, top: int
) -> Cause | None:
    if result.question.unanswerable:
        return "not_refused" if result.passages else None
    if not result.question.relevant:
        return None
    if before is not None:
        if result.scores.get(metric, 0) < before.scores.get(metric, 0) - TIE:
            return "reranker_worse"
        found = found or before.ranking.first_relevant is not None
    if not found:
        return "never_retrieved"
    rank = result.ranking.first_relevant
    return "ranked_low" if rank is None or rank > top else None
