"""The settings of every lexical store, and how a constructor's options meet the stored ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from llama_index.core.schema import BaseNode
from pydantic import TypeAdapter, ValidationError

from llama_index_hybrid_rerank.analysis import Analyzer, resolve_language
from llama_index_hybrid_rerank.analysis.languages import check_same_language
from llama_index_hybrid_rerank.bm25 import Scoring
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.stores.text import TEXT_RULES_VERSION, searchable_text

_KEY_NAMES = TypeAdapter(tuple[str, ...])


@dataclass(frozen=True, kw_only=True)
class StoreSettings:
    """All that decides a store's terms and scores. The fields are `BM25Store`'s options."""

    analyzer: Analyzer
    k1: float = Scoring.k1
    b: float = Scoring.b
    method: str = Scoring.method
    metadata_keys: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        # Checked, and in one form, so that settings that mean the same are equal.
        vars(self).update(vars(self.scoring), metadata_keys=_checked_keys(self.metadata_keys))

    @property
    def scoring(self) -> Scoring:
        return Scoring(k1=self.k1, b=self.b, method=self.method)

    @property
    def terms_version(self) -> str:
        """Changes when the same settings may give a node other terms."""
        return f"{self.analyzer.version}/{TEXT_RULES_VERSION}"

    def node_terms(self, node: BaseNode) -> list[str]:
        return self.analyzer(searchable_text(node, self.metadata_keys))


class RequestedSettings:
    """The settings that a caller named, checked. Those left out come from the stored data."""

    def __init__(
        self,
        *,
        language: str | None = None,
        analyzer: Analyzer | None = None,
        metadata_keys: Iterable[str] | None = None,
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

    def for_new_store(self) -> StoreSettings:
        analyzer = self._analyzer or Analyzer(self._language or "en")
        return StoreSettings(analyzer=analyzer, **self._others)

    def for_existing_store(
        self, name: str, *, analyzer: dict[str, Any], **others: Any
    ) -> StoreSettings:
        """The settings that the store `name` holds, unless the caller asked for other ones."""
        check_same_language(self._language, analyzer["language"], name)
        for option, value in (self._analyzer.settings() if self._analyzer else {}).items():
            if value != analyzer.get(option):
                asked = f"analyzer=Analyzer({option}={value!r:.200})"
                raise _contradiction(asked, name, option, analyzer.get(option))
        held = StoreSettings(analyzer=self._analyzer or Analyzer.from_settings(analyzer), **others)
        for option, value in self._others.items():
            if value != vars(held)[option]:
                raise _contradiction(f"{option}={value!r:.200}", name, option, vars(held)[option])
        return held


def _contradiction(asked: str, store: str, option: str, held: object) -> ConfigurationError:
    return ConfigurationError(
        f"{asked} contradicts {store}, which was built with {option}={held!r:.200}. Leave the "
        "option out, or add the nodes to a new store."
    )


def _checked_keys(keys: object) -> tuple[str, ...] | None:
    try:
        return None if keys is None else tuple(sorted(set(_KEY_NAMES.validate_python(keys))))
    except ValidationError:
        raise ConfigurationError(
            f"metadata_keys must be a list of key names, not {keys!r}."
        ) from None
