"""The options of fusion, checked in one place for everything that takes them."""

import math
from collections.abc import Iterable
from numbers import Real

from llama_index_hybrid_rerank.errors import ConfigurationError

MODES = ("reciprocal_rerank", "relative_score", "dist_based_score", "simple")  # LlamaIndex's
ADAPTIVE = "adaptive"


def checked_mode(mode: object) -> str:
    """The name of a mode, given as a string or as a member of LlamaIndex's `FUSION_MODES`."""
    name = getattr(mode, "value", mode)
    known = (*MODES, ADAPTIVE)
    if not isinstance(name, str) or name not in known:
        raise ConfigurationError(f"Unknown fusion mode {mode!r}. Use one of: {', '.join(known)}.")
    return name


def checked_rrf_k(rrf_k: float) -> float:
    """`rrf_k` itself, if it is a usable rank constant."""
    if not _is_amount(rrf_k):
        raise ConfigurationError(f"rrf_k must be a finite number of 0 or more, not {rrf_k!r}.")
    return rrf_k


def checked_weights(weights: Iterable[float] | None, count: int) -> list[float]:
    """One weight for each of `count` lists: 1 unless given."""
    if weights is None:
        return [1.0] * count
    given = list(weights) if isinstance(weights, Iterable) else [weights]
    if len(given) != count:
        raise ConfigurationError(
            f"Expected {count} weights, one for each retriever's list, but got {len(given)}."
        )
    if not all(map(_is_amount, given)):
        raise ConfigurationError(f"Weights must be finite numbers of 0 or more, not {given!r}.")
    if given and not any(given):
        raise ConfigurationError("All weights are 0; at least one must be positive.")
    return [float(weight) for weight in given]


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf
