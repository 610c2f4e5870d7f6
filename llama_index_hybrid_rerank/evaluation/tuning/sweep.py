"""Scoring every affordable point of the grid on every question."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from llama_index_hybrid_rerank import ranking
from llama_index_hybrid_rerank.config import HybridConfig
from llama_index_hybrid_rerank.evaluation.labels.judge import Judge
from llama_index_hybrid_rerank.evaluation.metrics import Metric
from llama_index_hybrid_rerank.evaluation.runner import progress
from llama_index_hybrid_rerank.evaluation.tuning import grid
from llama_index_hybrid_rerank.evaluation.tuning.grid import Candidate, Fusion
from llama_index_hybrid_rerank.evaluation.tuning.recording import Recording
from llama_index_hybrid_rerank.pipeline.parts import candidate_count, ranking_settings
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank

Floats: TypeAlias = NDArray[np.float64]
Pool: TypeAlias = tuple[Fusion, int]

# The model scores this many times the pairs of one evaluation at the largest pool, at most.
PAIR_BUDGET = 1.1


class Sweep:
    """The grid around one config, ordered by the engine's own functions up to the reranker's cut.

    Each fusion puts other passages in the pool, and the model must score them all. So beside the
    config's own fusion at every pool size, only the pools that add the fewest pairs are tried. The
    labels play no part in that choice.

    Attributes:
        candidates: The settings tried. The first is the config's own.
    """

    def __init__(
        self, recordings: Sequence[Recording], config: HybridConfig, depth: int, max_pool_size: int
    ) -> None:
        self._recordings, self._config, self._depth = recordings, config, depth
        fusions = grid.fusions(config, pins_matter=any(one.pins for one in recordings))
        sizes = grid.pool_sizes(config, depth, max_pool_size)
        candidates = [Candidate.of(config, depth)]
        if config.rerank:
            candidates += [
                Candidate(fusion, size, balance)
                for fusion, size in self._affordable_pools(fusions, sizes)
                for balance in grid.balances(config, fusion)
            ]
        if config.min_score is None:  # A threshold needs the reranker.
            candidates += map(Candidate, fusions)
        self.candidates = list(dict.fromkeys(candidates))
        self._unpinned = [
            replace(one, fusion=replace(one.fusion, exact_identifiers=False))
            for one in self.candidates
        ]

    def run(
        self, reranker: BaseRerank | None, judge: Judge, metric: Metric, show_progress: bool
    ) -> Floats:
        """The metric, with a row for each candidate and a column for each question."""
        configs = list(map(self._applied, self.candidates))
        rerankers = {
            row: reranker.model_copy(update=ranking_settings(config))
            for row, config in enumerate(configs)
            if reranker is not None and config.rerank
        }
        counts = list(map(candidate_count, configs))
        columns = [
            _measured(self._final_lists(recording, counts, rerankers), recording, judge, metric)
            for recording in progress(self._recordings, "Scoring", show_progress)
        ]
        return np.array(columns).T

    def _applied(self, candidate: Candidate) -> HybridConfig:
        return grid.changed(candidate.applied_to(self._config), top_n=self._depth)

    def _affordable_pools(self, fusions: Sequence[Fusion], sizes: Sequence[int]) -> list[Pool]:
        needs: dict[Pool, set[tuple[int, str]]] = {(f, n): set() for f in fusions for n in sizes}
        for number, recording in enumerate(self._recordings):
            pairs = {key: (number, key) for key in recording.nodes}
            for fusion in fusions:
                entries = recording.fused(fusion, sizes[-1])
                for size in sizes:
                    needs[fusion, size].update(pairs[e.key] for e in ranking.first(entries, size))
        added = needs[fusions[0], sizes[-1]]
        room, chosen = (PAIR_BUDGET - 1) * len(added), []
        while True:
            needs = {pool: missing - added for pool, missing in needs.items()}
            chosen += [pool for pool, missing in needs.items() if not missing]
            needs = {pool: missing for pool, missing in needs.items() if 0 < len(missing) <= room}
            if not needs:
                return chosen
            added = min(needs.values(), key=len)
            room -= len(added)

    def _final_lists(
        self, recording: Recording, counts: Sequence[int], rerankers: Mapping[int, BaseRerank]
    ) -> list[list[str]]:
        # For a question without pins, candidates that differ only in those are one.
        alike = self.candidates if recording.pins else self._unpinned
        rows = {candidate: row for row, candidate in enumerate(alike)}
        fused = cache(lambda fusion: recording.fused(fusion, max(counts)))
        given = cache(lambda fusion, count: ranking.first(fused(fusion), count))
        lists = {row: given(one.fusion, counts[row]) for one, row in rows.items()}
        pools = {
            row: recording.pool(lists[row], rerankers[row]) for row in lists if row in rerankers
        }
        readers = {row: recording.under(alike[row].fusion) for row in pools}
        for reader in dict.fromkeys(readers.values()):  # One request, which a model bills once.
            read = (pool for row, pool in pools.items() if readers[row] is reader)
            reader.score(rerankers[0], dict.fromkeys(chain.from_iterable(read)))
        for row, pool in pools.items():
            lists[row] = readers[row].reranked(lists[row], pool, rerankers[row])
        tops = {row: self._top(entries) for row, entries in lists.items()}
        return [tops[rows[candidate]] for candidate in alike]

    def _top(self, entries: Sequence[ranking.Entry]) -> list[str]:
        top = ranking.led_by_first(ranking.first(entries, self._depth), self._config.top_n)
        return [entry.key for entry in top]


def _measured(
    lists: Sequence[Sequence[str]], recording: Recording, judge: Judge, metric: Metric
) -> list[float]:
    question = recording.question
    chunks = {key: judge.chunk(recording.nodes[key]) for key in set().union(*lists)}
    relevant = {key for key, chunk in chunks.items() if judge.matches(question, chunk)}
    # Nothing after the last right passage matters, which leaves few distinct lists to judge.
    heads = [
        tuple(keys[: max((at for at, key in enumerate(keys, 1) if key in relevant), default=0)])
        for keys in lists
    ]
    grades = [label.grade for label in question.relevant]
    scores = {
        head: metric(judge.rank(question, [chunks[key] for key in head]).grades, grades)
        for head in set(heads)
    }
    return [scores[head] for head in heads]
