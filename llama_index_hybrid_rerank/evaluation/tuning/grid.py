"""The settings that `tune` tries."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from llama_index_hybrid_rerank.config import HybridConfig, skims
from llama_index_hybrid_rerank.evaluation.engines import Side
from llama_index_hybrid_rerank.fusion import ADAPTIVE

_LEXICAL_WEIGHTS = (0.0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.85, 1.0)
_RRF_KS = (10, 60)
_POOL_SIZES = (10, 20, 30, 50, 100)
_BLENDS = (0.0, 0.25, 0.5, 0.75)
_RERANKER_WEIGHTS = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Fusion:
    """Fields of `HybridConfig`."""

    mode: str
    lexical_weight: float
    rrf_k: int
    exact_identifiers: bool = True

    @classmethod
    def of(cls, config: HybridConfig) -> Fusion:
        return cls(config.mode, config.lexical_weight, config.rrf_k, config.exact_identifiers)

    def weight(self, side: Side) -> float:
        return self.lexical_weight if side == "bm25" else 1 - self.lexical_weight

    @property
    def balance_field(self) -> str:
        """The setting that weighs the reranker against this fusion."""
        return "reranker_weight" if self.mode == ADAPTIVE else "blend"


@dataclass(frozen=True)
class Candidate:
    """One point of the grid. Without a pool size, nothing is reranked."""

    fusion: Fusion
    pool_size: int | None = None
    balance: float = 1.0  # the value of the fusion's `balance_field`

    @classmethod
    def of(cls, config: HybridConfig, depth: int) -> Candidate:
        fusion = Fusion.of(config)
        if not config.rerank:
            return cls(fusion)
        return cls(fusion, _own_pool(config, depth), getattr(config, fusion.balance_field))

    def applied_to(self, config: HybridConfig) -> HybridConfig:
        field, changes = self.fusion.balance_field, asdict(self.fusion)
        if self.pool_size is not None:
            changes.update({"pool_size": self.pool_size, field: self.balance})
        elif config.rerank:  # The order holds even if the user passes a reranker again.
            changes.update({"rerank": False, field: 1.0 if field == "blend" else 0.0})
        return changed(config, **changes)


def changed(config: HybridConfig, **changes: Any) -> HybridConfig:
    """`config` with these changes alone: no default, such as the way of reading, follows them."""
    return type(config)(**config.model_dump() | changes)


def fusions(config: HybridConfig, *, pins_matter: bool) -> list[Fusion]:
    """The config's own fusion, then the others."""
    modes = [(mode, config.rrf_k) for mode in (ADAPTIVE, "relative_score", "dist_based_score")]
    modes += [("reciprocal_rerank", k) for k in _RRF_KS]
    pinning = [config.exact_identifiers, False] if pins_matter else [config.exact_identifiers]
    others = [
        Fusion(mode, weight, k, pins)
        for pins in pinning
        for mode, k in modes
        for weight in _LEXICAL_WEIGHTS
    ]
    return list(dict.fromkeys([Fusion.of(config), *others]))


def pool_sizes(config: HybridConfig, depth: int, largest: int) -> list[int]:
    """Ascending, and none too small to fill a list of `depth`."""
    usual = (size for size in (*_POOL_SIZES, largest) if depth <= size <= largest)
    return sorted({_own_pool(config, depth), *usual})


def _own_pool(config: HybridConfig, depth: int) -> int:
    """Behind a skimmed pool, the unread passages fill the list."""
    return config.pool_size if skims(config) else max(config.pool_size, depth)


def balances(config: HybridConfig, fusion: Fusion) -> list[float]:
    usual = _RERANKER_WEIGHTS if fusion.mode == ADAPTIVE else _BLENDS
    return sorted({getattr(config, fusion.balance_field), *usual})
