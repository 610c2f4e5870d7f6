"""The BM25 formulas: a document scores the sum of weight × saturation over the query's terms.

"lucene" is the variant of that name in Kamphuis et al., "Which BM25 Do You Mean?" (2020), as bm25s
computes it. "okapi" is Robertson's original with rank_bm25's floor under negative weights.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llama_index_hybrid_rerank.errors import ConfigurationError

METHODS = ("lucene", "okapi")
# A larger k1 changes no ranking, and could overflow.
MAX_EFFECTIVE_K1 = 1e100
OKAPI_FLOOR_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """BM25's parameters.

    Args:
        k1: How slowly repeats of a term stop adding to the score; 0 ignores repeats.
        b: How much long documents are held back, from 0 to 1.
        method: "lucene" or "okapi".
    """

    k1: float = 1.5
    b: float = 0.75
    method: str = "lucene"

    def __post_init__(self) -> None:
        vars(self).update(
            k1=_checked_number("k1", self.k1, sys.float_info.max, "of at least 0"),
            b=_checked_number("b", self.b, 1, "from 0 to 1"),
        )
        if self.method not in METHODS:
            raise ConfigurationError(f'method must be "lucene" or "okapi", not {self.method!r}.')

    def weight(self, df: int, documents: int, mean_okapi_idf: Callable[[], float]) -> float:
        """The weight of a term whose document frequency is `df`, among so many `documents`."""
        if self.method == "lucene":
            return math.log(1 + (documents - df + 0.5) / (df + 0.5))
        idf = okapi_idf(df, documents)
        return (self._k1 + 1) * (idf if idf >= 0 else OKAPI_FLOOR_SHARE * mean_okapi_idf())

    def saturation(
        self, frequencies: NDArray[Any] | int, lengths: NDArray[Any] | int, mean_length: float
    ) -> NDArray[np.float64]:
        """What a term is worth, from 0 to 1, at each frequency in a document of each length."""
        damping = self._k1 * (1 - self.b + self.b * lengths / mean_length)
        return np.asarray(frequencies / (frequencies + damping), dtype=np.float64)

    @property
    def _k1(self) -> float:
        return min(self.k1, MAX_EFFECTIVE_K1)


def okapi_idf(df: int, documents: int) -> float:
    """Robertson's IDF, which is negative for a term in more than half of the documents."""
    return math.log(documents - df + 0.5) - math.log(df + 0.5)


def _checked_number(name: str, value: Any, highest: float, allowed: str) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool | str | bytes) and 0 <= float(value) <= highest:
            return float(value)
    raise ConfigurationError(f"{name} must be a finite number {allowed}, not {value!r}.")
