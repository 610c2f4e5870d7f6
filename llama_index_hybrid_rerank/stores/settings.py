"""The settings of every lexical store, and how a constructor's options meet the stored ones."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from llama_index.core.schema import BaseNode
from pydantic import TypeAdapter, ValidationError

from llama_index_hybrid_rerank.analysis import Analyzer, resolve_language
from llama_index_hybrid_rerank.analysis.languages import check_same_language
from llama_index_hybrid_rerank.bm25 import Scoring
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.stores.text import TEXT_RULES_VERSION, searched_fields

_KEY_NAMES = TypeAdapter(tuple[str, ...])
MAX_WEIGHT = 100


@dataclass(frozen=True, kw_only=True)
class StoreSettings:
    """All that decides a store's terms and scores. The fields are `BM25Store`'s options."""

    analyzer: Analyzer
    k1: float = Scoring.k1
    b: float = Scoring.b
    method: str = Scoring.method
    metadata_keys: tuple[str, ...] | None = None
    metadata_weights: Mapping[str, float] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        # Checked, and in one form, so that settings that mean the same are equal.
        vars(self).update(
            vars(Scoring(k1=self.k1, b=self.b, method=self.method)),
            metadata_keys=_checked_keys(self.metadata_keys),
            metadata_weights=checked_weights(self.metadata_weights),
        )

    @property
    def scoring(self) -> Scoring:
        """For the terms as they are indexed."""
        k1 = self.k1 * repeats_per_word(self.metadata_weights)
        return Scoring(k1=k1, b=self.b, method=self.method)

    @property
    def terms_version(self) -> str:
        """Changes when the same settings may give a node other terms."""
        return f"{self.analyzer.version}/{TEXT_RULES_VERSION}"

    def node_terms(self, node: BaseNode) -> list[str]:
        return weighted_terms(node, self.analyzer, self.metadata_keys, self.metadata_weights)


def weighted_terms(
    node: BaseNode,
    analyzer: Analyzer,
    metadata_keys: Sequence[str] | None,
    metadata_weights: Mapping[str, float] | None,
) -> list[str]:
    """Each field's terms, repeated by its weight: BM25F (Robertson et al., 2004), on any server."""
    terms: list[str] = []
    repeats = repeats_per_word(metadata_weights)
    for weight, text in searched_fields(node, metadata_keys, metadata_weights).items():
        terms += analyzer(text) * round(weight * repeats)
    return terms


def repeats_per_word(metadata_weights: Mapping[str, float] | None) -> int:
    """What makes every weight a whole count. k1 grows by the same factor, so no score changes."""
    if not metadata_weights:
        return 1
    tenths = (round(10 * weight) for weight in metadata_weights.values())
    return 10 // math.gcd(10, *tenths)


class RequestedSettings:
    """The settings that a caller named, checked. Those left out come from the stored data."""

    def __init__(
        self,
        *,
        language: str | None = None,
        analyzer: Analyzer | None = None,
        metadata_keys: Iterable[str] | None = None,
        metadata_weights: Mapping[str, float] | None = None,
        **scoring: Any,
    ) -> None:
        if analyzer is not None and not isinstance(analyzer, Analyzer):
            raise ConfigurationError(
                f"analyzer must be an Analyzer, not {type(analyzer).__name__}. For a function of "
                "your own, pass Analyzer(tokenizer=function)."
            )
        self._language = None if language is None else resolve_language(language)
        self._analyzer = analyzer
        check_same_language(language, analyzer.language if analyzer else None, "the analyzer")
        named = {name: value for name, value in scoring.items() if value is not None}
        checked = vars(Scoring(**named))
        self._others = {name: checked[name] for name in named}
        if metadata_keys is not None:
            self._others["metadata_keys"] = _checked_keys(metadata_keys)
        if metadata_weights is not None:
            self._others["metadata_weights"] = checked_weights(metadata_weights)

    def for_new_store(self) -> StoreSettings:
        analyzer = self._analyzer or Analyzer(self._language or "en")
        return StoreSettings(analyzer=analyzer, **self._others)

    def for_existing_store(
        self, name: str, *, analyzer: dict[str, Any], **others: Any
    ) -> StoreSettings:
        """The settings that the store `name` holds, unless the caller asked for other ones.

        A store that has no weights takes those that are asked for, and must then be rebuilt.
        """
        check_same_language(self._language, analyzer["language"], name)
        for option, value in (self._analyzer.settings() if self._analyzer else {}).items():
            if value != analyzer.get(option):
                asked = f"analyzer=Analyzer({option}={value!r:.200})"
                raise _contradiction(asked, name, option, analyzer.get(option))
        held = StoreSettings(analyzer=self._analyzer or Analyzer.from_settings(analyzer), **others)
        if held.metadata_weights is None:
            held = replace(held, metadata_weights=self._others.get("metadata_weights"))
        for option, value in self._others.items():
            if value != vars(held)[option]:
                raise _contradiction(f"{option}={value!r:.200}", name, option, vars(held)[option])
        return held


def _contradiction(asked: str, store: str, option: str, held: object) -> ConfigurationError:
    return ConfigurationError(
        f"{asked} contradicts {store}, which was built with {option}={held!r:.200}. Leave the "
        "option out, or add the nodes to a new store."
    )


def checked_weights(weights: object) -> dict[str, float] | None:
    """To one decimal, in the order of the keys."""
    if weights is None:
        return None
    if not isinstance(weights, Mapping) or not all(
        isinstance(key, str)
        and isinstance(weight, Real)
        and not isinstance(weight, bool)
        and (weight == 0 or 0.1 <= float(weight) <= MAX_WEIGHT)
        for key, weight in weights.items()
    ):
        raise ConfigurationError(
            f"metadata_weights must give each key 0, or a number from 0.1 to {MAX_WEIGHT}, as in "
            f"{{'title': 3}}, not {weights!r}."
        )
    return {key: round(float(weights[key]), 1) for key in sorted(weights)} or None


def check_same_weights(weights: Mapping[str, float] | None, held: StoreSettings) -> None:
    if weights is not None and checked_weights(weights) != held.metadata_weights:
        raise ConfigurationError(
            f"metadata_weights={weights!r} contradicts the lexical store, which has "
            f"{held.metadata_weights!r}. They are part of its index: give them to the store, or to "
            "a new engine that makes its own."
        )


def _checked_keys(keys: object) -> tuple[str, ...] | None:
    try:
        return None if keys is None else tuple(sorted(set(_KEY_NAMES.validate_python(keys))))
    except ValidationError:
        raise ConfigurationError(
            f"metadata_keys must be a list of key names, not {keys!r}."
        ) from None
