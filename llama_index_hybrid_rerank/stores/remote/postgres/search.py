"""The best nodes for a question: exact BM25, by the cheapest of three ways.

- Sum the lists of all its terms.
- Sum only the lists of the rarer terms, and look the commoner ones up in those nodes that can
  still reach the top (MaxScore: a term adds less than its weight).
- Under a narrow filter, look all the terms up in the nodes that pass.

The lists' exact sizes decide, so the choice needs none of PostgreSQL's statistics.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

from llama_index_hybrid_rerank.bm25.scoring import MAX_EFFECTIVE_K1, Scoring
from llama_index_hybrid_rerank.stores.remote.postgres.connection import Transaction
from llama_index_hybrid_rerank.stores.remote.postgres.layout import (
    Tables,
    array,
    hit_of,
    only_row,
    term_id,
)
from llama_index_hybrid_rerank.stores.remote.postgres.syntax import Cover, Where
from llama_index_hybrid_rerank.stores.remote.server import ServerHit

# Costs, in units of one posting summed.
STATEMENT_COST = 3000
NODE_COST = 7.0  # fetching a node's terms
TERM_COST = 0.4  # looking for a term in them
MEMBER_COST = 0.45  # putting a node into the set that a filter allows, or looking for it there

_TRIAL_SHARE = 0.03  # of the postings
_TRIAL_PAYS = 4  # if the search would otherwise cost this many times the trial
_TRIAL_DEPTH = 3  # times the limit
_SKIPPED_SHARE = 0.5  # of the lowest top score: with more, too many nodes need a look-up
_WORTH_SKIPPING = 0.3  # of the postings
_ROUNDING = 1e-9
_NEGLIGIBLE = 1e-100  # PostgreSQL raises where a product underflows


@dataclass(frozen=True)
class Term:
    id: int
    size: int
    weight: float


def list_sizes(tables: Tables) -> str:
    """An expression for the number of nodes in each list of `%(ids)s`, in that order."""
    return f"""ARRAY(
        SELECT (
            SELECT coalesce(sum(cardinality(numbers)), 0) FROM {tables.lists} WHERE term = wanted.id
        )
        FROM unnest(%(ids)s::bigint[]) AS wanted(id)
    )"""


def members(tables: Tables) -> str:
    """A query for the numbers of the nodes with a token of `%(cover)s`. They may repeat."""
    return f"SELECT unnest(numbers) FROM {tables.lists} WHERE term = ANY(%(cover)s::bigint[])"


class Search:
    def __init__(
        self,
        transaction: Transaction,
        tables: Tables,
        scoring: Scoring,
        question: Mapping[str, int],
        where: Where | None,
        limit: int,
    ) -> None:
        self._run, self._tables, self._limit = transaction.run, tables, limit
        self._condition, operands = where.bound() if where else ("", {})
        covers = where.covers if where else ()
        counts: Counter[int] = Counter()
        for term, count in question.items():
            counts[term_id(term)] += count
        ids = list({*counts, *chain(*covers)})
        rows = self._run(
            f"SELECT nodes, total_length, {list_sizes(tables)} FROM {tables.store}", ids=array(ids)
        )
        nodes, total_length, found = only_row(rows, tables)
        self._nodes: int = nodes
        sizes = dict(zip(ids, found, strict=True))
        terms = [
            Term(term, size, count * scoring.weight(size, self._nodes, float))
            for term, count in counts.items()
            if (size := sizes[term])
        ]
        self._terms = sorted(terms, key=lambda term: (term.size / term.weight, term.id))
        self._allowed: int
        self._cover: Cover
        self._allowed, self._cover = min(
            ((sum(sizes[token] for token in cover), cover) for cover in covers),
            default=(self._nodes, ()),
        )
        mean_length = total_length / self._nodes if total_length else 1.0
        k1, b = min(scoring.k1, MAX_EFFECTIVE_K1), scoring.b
        base, slope = k1 * (1 - b), k1 * b / mean_length
        self._values = operands | {
            "cover": array(self._cover),
            "limit": limit,
            "base": repr(base if base > _NEGLIGIBLE else 0.0),
            "slope": repr(slope if slope > _NEGLIGIBLE else 0.0),
        }

    def best(self) -> list[ServerHit]:
        terms = self._terms
        if not terms or not self._allowed:
            return []
        by_node = self._allowed * _look_up_cost(terms) if self._cover else math.inf
        split, floor, tried = len(terms), 0.0, self._trial_terms()
        trial = STATEMENT_COST + self._summing_cost(terms[:tried])
        if _TRIAL_PAYS * trial < min(by_node, self._summing_cost(terms)):
            split, floor = self._worth_summing(tried)
        if by_node < self._summing_cost(terms[:split]):
            return self._by_node()
        if rest := terms[split:]:
            depth = self._limit + int(self._summing_cost(rest) / _look_up_cost(rest))
            rows = self._by_list(split, depth, floor)
            if rows[0].candidates < depth:  # or some were left out
                return _hits(rows)
        return _hits(self._by_list(len(terms), self._limit))

    def _trial_terms(self) -> int:
        """How many terms give a first idea of the top scores: few postings, but a full top."""
        totals = list(accumulate(term.size for term in self._terms))
        budget = max(_TRIAL_SHARE * totals[-1], STATEMENT_COST / 2)
        enough = _TRIAL_DEPTH * self._limit / self._share_allowed
        return max(bisect_right(totals, budget), 1 + bisect_left(totals, enough))

    def _worth_summing(self, tried: int) -> tuple[int, float]:
        """How many terms to sum, and the least that a node of the top scores on those alone."""
        terms = self._terms
        rows = self._by_list(tried, _TRIAL_DEPTH * self._limit)
        if len(rows) < self._limit:
            return len(terms), 0.0
        lowest = min(row.score for row in rows) * (1 - _ROUNDING)
        split, skipped = len(terms), 0.0
        while split > 1 and skipped + terms[split - 1].weight < _SKIPPED_SHARE * lowest:
            split -= 1
            skipped += terms[split].weight
        if _postings(terms[split:]) < _WORTH_SKIPPING * _postings(terms):
            return len(terms), 0.0
        return split, lowest - skipped

    def _by_list(self, split: int, depth: int, floor: float = 0.0) -> list[Any]:
        """The best of the `depth` nodes that pass and score most on the first `split` terms."""
        tables, summed = self._tables, self._terms[:split]
        # Checking the best nodes one by one is cheaper, unless few of them pass.
        checks = min(_postings(summed), depth / self._share_allowed)
        narrowed = self._cover and self._allowed * MEMBER_COST < checks * NODE_COST
        # `IS TRUE` keeps the set a hashed test on each posting, where a join might be reordered.
        allowed = f"WHERE (number IN ({members(tables)})) IS TRUE" if narrowed else ""
        score = f"weight * {_saturation('count', 'length')}"
        sums = f"""
            SELECT number, {f"sum({score})" if split > 1 else score} AS score
            FROM (
                SELECT weight, unnest(numbers) AS number, unnest(counts) AS count,
                    unnest(lengths) AS length
                FROM unnest(%(summed)s::bigint[], %(weights)s::float8[]) AS asked(id, weight),
                    LATERAL (SELECT * FROM {tables.lists} WHERE term = asked.id OFFSET 0) AS block
            ) AS postings
            {allowed}
            {"GROUP BY number" if split > 1 else ""}
        """
        ranked = f"""
            SELECT * FROM ({sums}) AS sums {"WHERE score >= %(floor)s::float8" if floor else ""}
            ORDER BY score DESC, number
        """
        if self._condition:
            ranked = f"""
                SELECT * FROM ({ranked} OFFSET 0) AS ranked
                WHERE (
                    SELECT {self._condition} FROM {tables.terms} AS node
                    WHERE node.number = ranked.number
                )
                ORDER BY score DESC, number
            """
        return self._completed(
            f"{ranked} LIMIT %(depth)s",
            self._terms[split:],
            summed=array(term.id for term in summed),
            weights=array(term.weight for term in summed),
            floor=repr(floor),
            depth=depth,
        )

    def _by_node(self) -> list[ServerHit]:
        allowed = f"""
            SELECT DISTINCT number, 0 AS score FROM ({members(self._tables)}) AS members(number)
        """
        return _hits(self._completed(allowed, self._terms, self._condition))

    def _completed(
        self, candidates: str, rest: Sequence[Term], condition: str = "", **values: Any
    ) -> list[Any]:
        """The best candidates with their records, once the rest of the terms are added."""
        position = "width_bucket(id, node.terms)"  # a binary search
        looked_up = f"""
            coalesce((
                SELECT sum(weight * {_saturation(f"node.counts[{position}]", "node.length")})
                FROM unnest(%(rest)s::bigint[], %(rest_weights)s::float8[]) AS asked(id, weight)
                WHERE node.terms[{position}] = id
            ), 0)
        """
        # Joining an array to an empty one unpacks it once, and not again for each term.
        return self._run(
            f"""
            SELECT best.key, record.type, record.content, best.score, best.candidates
            FROM (
                SELECT node.key, candidate.score + {looked_up if rest else 0} AS score,
                    candidate.candidates
                FROM (
                    SELECT *, count(*) OVER () AS candidates FROM ({candidates}) AS candidates
                ) AS candidate, LATERAL (
                    SELECT key, length, terms || '{{}}' AS terms, counts || '{{}}' AS counts
                    FROM {self._tables.terms} AS node
                    WHERE node.number = candidate.number AND {condition or "true"}
                    OFFSET 0
                ) AS node
                ORDER BY 2 DESC, candidate.number
                LIMIT %(limit)s
            ) AS best, LATERAL (
                SELECT type, content FROM {self._tables.nodes} WHERE key = best.key OFFSET 0
            ) AS record
            WHERE best.score > 0
            """,
            rest=array(term.id for term in rest),
            rest_weights=array(term.weight for term in rest),
            **self._values,
            **values,
        )

    @property
    def _share_allowed(self) -> float:
        return min(1.0, self._allowed / self._nodes)

    def _summing_cost(self, terms: Sequence[Term]) -> float:
        return _postings(terms) * min(1.0, MEMBER_COST + self._share_allowed)


def _look_up_cost(terms: Sequence[Term]) -> float:
    return NODE_COST + len(terms) * TERM_COST


def _saturation(count: str, length: str) -> str:
    """`Scoring.saturation`, in SQL."""
    return f"{count} / ({count} + %(base)s::float8 + %(slope)s::float8 * {length})"


def _postings(terms: Sequence[Term]) -> int:
    return sum(term.size for term in terms)


def _hits(rows: Sequence[Any]) -> list[ServerHit]:
    return [hit_of(*row[:4]) for row in rows]
