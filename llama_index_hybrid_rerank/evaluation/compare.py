"""Running several systems, or the stages of one, over a golden set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank.compat.engines import postprocessors_of
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.evaluation.comparison import Comparison
from llama_index_hybrid_rerank.evaluation.diagnosis import diagnose
from llama_index_hybrid_rerank.evaluation.engines import as_engine, refuse_options, side_of, uncut
from llama_index_hybrid_rerank.evaluation.golden import GoldenSet, as_golden
from llama_index_hybrid_rerank.evaluation.labels.corpus import Corpus, corpus_of
from llama_index_hybrid_rerank.evaluation.labels.judge import Judge, check_golden_set
from llama_index_hybrid_rerank.evaluation.metrics import DEFAULT_METRICS, Metric
from llama_index_hybrid_rerank.evaluation.questions import warn
from llama_index_hybrid_rerank.evaluation.report import QuestionResult, Report
from llama_index_hybrid_rerank.evaluation.runner import (
    System,
    ask,
    check_system,
    checked_metrics,
    progress,
    run_warnings,
)
from llama_index_hybrid_rerank.pipeline import HybridQueryEngine
from llama_index_hybrid_rerank.support.files import StrPath

_DEFAULT_CUT = 10


def compare(
    systems: Mapping[str, System] | RetrieverQueryEngine | VectorStoreIndex,
    golden: GoldenSet | StrPath,
    *,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    show_progress: bool = False,
    **engine_options: Any,
) -> Comparison:
    """Evaluate systems side by side, with paired intervals and a diagnosis of the last.

    Args:
        systems: Retrievers or engines by name. Or one engine from `hybrid_query_engine`, or an
            index, to compare its stages: "bm25", "dense", "fused" and "reranked". These are read
            to the depth of the fused list, not cut at `top_n`.
        golden: A golden set, or the path of one.
        metrics: As for `evaluate`. The first is the one diagnosed and plotted.
        show_progress: Show a progress bar.
        **engine_options: For `hybrid_query_engine`, when an index is given.

    Example:
        comparison = compare(index, "golden.csv", language="pt")
        print(comparison)
        comparison.save("report.html")
    """
    golden = as_golden(golden)
    parsed = checked_metrics(metrics, golden)
    top = parsed[0].k or _DEFAULT_CUT
    if isinstance(systems, VectorStoreIndex | HybridQueryEngine):
        engine = as_engine(systems, engine_options)
        named, top = _stages(uncut(engine, parsed)), min(top, engine.config.top_n)
    else:
        refuse_options(engine_options)
        named = _named(systems)

    # The reranker's input is needed for the diagnosis, even when it is not one of the systems.
    last = [*named.values()][-1]
    first_stage = _before_reranking(last)
    running = list(named.values())
    if first_stage is not None and not any(system is first_stage for system in running):
        running.append(first_stage)
    stages = not isinstance(systems, Mapping)
    corpora = [corpus_of(last)] * len(running) if stages else list(map(corpus_of, running))
    reports, warnings = _run(running, corpora, golden, parsed, show_progress)
    warn(warnings)
    before = next((r for s, r in zip(running, reports, strict=True) if s is first_stage), None)
    shown = dict(zip(named, reports, strict=False))
    return Comparison(shown, diagnose(shown, before, metric=parsed[0].name, top=top))


def _stages(engine: HybridQueryEngine) -> dict[str, System]:
    sides = {side_of(retriever): retriever for retriever in engine.retriever.retrievers}
    searches: dict[str, System] = {"bm25": sides["bm25"], "dense": sides["dense"]}
    if engine.reranker is None:
        return {**searches, "fused": engine}
    return {**searches, "fused": engine.retriever, "reranked": engine}


def _named(systems: object) -> dict[str, System]:
    if isinstance(systems, RetrieverQueryEngine):
        return {"retrieved": systems.retriever, "final": systems}
    if not isinstance(systems, Mapping) or not systems:
        raise ConfigurationError(
            "compare takes an index, a query engine, or systems by name, as in "
            "{'before': old_retriever, 'after': new_engine}."
        )
    for system in systems.values():
        check_system(system)
    return {str(name): system for name, system in systems.items()}


def _before_reranking(system: System) -> System | None:
    if isinstance(system, HybridQueryEngine):
        return None if system.reranker is None else system.retriever
    if isinstance(system, RetrieverQueryEngine) and postprocessors_of(system):
        return system.retriever
    return None


def _run(
    systems: Sequence[System],
    corpora: Sequence[Corpus | None],
    golden: GoldenSet,
    metrics: Sequence[Metric],
    show_progress: bool,
) -> tuple[list[Report], list[str]]:
    """A report for each system, and all warnings about the set."""
    # Systems over one corpus share a judge, so that it is read once.
    judges = {corpus: Judge(golden, corpus) for corpus in dict.fromkeys(corpora)}
    results: list[list[QuestionResult]] = [[] for _ in systems]
    # Question by question, so that a busy spell on the machine slows every system alike.
    for question in progress(golden, "Comparing", show_progress):
        for system, corpus, so_far in zip(systems, corpora, results, strict=True):
            so_far.append(ask(system, question, judges[corpus], metrics))
    warnings = {corpus: check_golden_set(golden, judge) for corpus, judge in judges.items()}
    names = [metric.name for metric in metrics]
    reports = [
        Report(done, names, [*warnings[corpus], *run_warnings(done, metrics)])
        for corpus, done in zip(corpora, results, strict=True)
    ]
    return reports, [line for found in warnings.values() for line in found]
