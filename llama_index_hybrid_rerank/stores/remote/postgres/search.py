"""The best nodes for a question: exact BM25, by the cheapest of three ways.

- Sum the lists of all its terms.
- Sum only the lists of the rarer terms, and look the commoner ones up in those nodes that can
  still reach the top (MaxScore: a term adds less than its weight).
- Under a narrow filter, look all the terms up in the nodes that pass.

The lists' exact sizes decide, so the choice needs none of PostgreSQL's statistics.
"""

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
NODE_COST = 15  # fetching a node's terms
COMPARISON_COST = 0.02  # looking for one term, for each term of the node
MEMBER_COST = 0.5  # putting a node into the set that a filter allows

_TRIAL_SHARE = 0.05  # of the postings, summed for a first idea of the top scores
_TRIAL_DEPTH = 3  # times the limit
_SKIPPED_SHARE = 0.5  # of the lowest top score: with more, too many nodes need a look-up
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
        self._nodes, total_length, found = only_row(rows, tables)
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
        self._mean_length = total_length / self._nodes if total_length else 1.0
        k1, b = min(scoring.k1, MAX_EFFECTIVE_K1), scoring.b
        base, slope = k1 * (1 - b), k1 * b / self._mean_length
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
        postings = _postings(terms)
        by_node = self._allowed * self._look_up_cost(terms) if self._cover else float("inf")
        if by_node < min(postings, 3 * STATEMENT_COST):
            return self._by_node()
        split, floor = len(terms), 0.0
        if postings > 3 * STATEMENT_COST and len(terms) > 1:
            split, floor = self._worth_summing()
        if by_node < _postings(terms[:split]):
            return self._by_node()
        if split < len(terms):
            affordable = self._limit + _postings(terms[split:]) / self._look_up_cost(terms[split:])
            rows = self._by_list(split, int(affordable), floor)
            if rows[0].candidates < int(affordable):
                return _hits(rows)
        return _hits(self._by_list(len(terms), self._limit))

    def _worth_summing(self) -> tuple[int, float]:
        """How many terms to sum, and the least that a node of the top scores on those alone."""
        terms = self._terms
        budget = max(_TRIAL_SHARE * _postings(terms), STATEMENT_COST / 2)
        tried = max(1, sum(total <= budget for total in accumulate(t.size for t in terms)))
        # A trial needs enough nodes that pass to fill the top.
        enough = _TRIAL_DEPTH * self._limit * self._nodes / self._allowed
        tried = max(tried, 1 + sum(total < enough for total in accumulate(t.size for t in terms)))
        if 3 * _postings(terms[:tried]) > _postings(terms):
            return len(terms), 0.0
        rows = self._by_list(tried, _TRIAL_DEPTH * self._limit)
        if len(rows) < self._limit:
            return len(terms), 0.0
        lowest = min(row.score for row in rows) * (1 - _ROUNDING)
        split, skipped = len(terms), 0.0
        while split > 1 and skipped + terms[split - 1].weight < _SKIPPED_SHARE * lowest:
            split -= 1
            skipped += terms[split].weight
        return split, lowest - skipped

    def _by_list(self, split: int, depth: int, floor: float = 0.0) -> list[Any]:
        """The best of the `depth` nodes that pass and score most on the first `split` terms."""
        tables, summed = self._tables, self._terms[:split]
        # Checking the best nodes one by one is cheaper, unless few of them pass.
        checks = min(_postings(summed), depth * self._nodes / self._allowed)
        narrowed = self._cover and self._allowed * MEMBER_COST < checks * NODE_COST
        # `IS TRUE` keeps the set a hashed test on each posting, where a join might be reordered.
        allowed = f"WHERE (number IN ({members(tables)})) IS TRUE" if narrowed else ""
        sums = f"""
            SELECT number, sum(weight * {_saturation("count", "length")}) AS score
            FROM (
                SELECT weight, unnest(numbers) AS number, unnest(counts) AS count,
                    unnest(lengths) AS length
                FROM unnest(%(summed)s::bigint[], %(weights)s::float8[]) AS asked(id, weight),
                    LATERAL (SELECT * FROM {tables.lists} WHERE term = asked.id OFFSET 0) AS block
            ) AS postings
            {allowed}
            GROUP BY number
        """
        ranked = f"""
            SELECT * FROM ({sums}) AS sums WHERE score >= %(floor)s::float8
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
        # Joining an array to an empty one unpacks it once, and not again for each term.
        looked_up = f"""
            coalesce((
                SELECT sum(weight * {_saturation("count", "node.length")})
                FROM (
                    SELECT weight, node.counts[array_position(node.terms, id)] AS count
                    FROM unnest(%(rest)s::bigint[], %(rest_weights)s::float8[]) AS asked(id, weight)
                    OFFSET 0
                ) AS held
            ), 0)
        """
        return self._run(
            f"""
            SELECT best.key, record.type, record.content, best.score, best.candidates
            FROM (
                SELECT node.key, candidate.score + {looked_up if rest else 0} AS score,
                    count(*) OVER () AS candidates
                FROM ({candidates}) AS candidate, LATERAL (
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

    def _look_up_cost(self, terms: Sequence[Term]) -> float:
        return NODE_COST + len(terms) * (1 + COMPARISON_COST * self._mean_length)


def _saturation(count: str, length: str) -> str:
    """`Scoring.saturation`, in SQL."""
    return f"{count} / ({count} + %(base)s::float8 + %(slope)s::float8 * {length})"


def _postings(terms: Sequence[Term]) -> int:
    return sum(term.size for term in terms)


def _hits(rows: Sequence[Any]) -> list[ServerHit]:
    return [hit_of(*row[:4]) for row in rows]
