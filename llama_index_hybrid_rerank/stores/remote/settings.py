"""The settings kept with the data, and how a constructor's options are held against them."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from llama_index_hybrid_rerank.analysis import Analyzer, resolve_language
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.support.options import invalid_options

SETTINGS_KEY = "hybrid_rerank"
# Covers these settings, the facets and both engines' layouts.
FORMAT_VERSION = 1


class StoredSettings(BaseModel):
    """Stored as one JSON string, since engines merge nested objects."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT_VERSION
    analyzer: dict[str, Any]
    analyzer_version: str
    k1: float = 1.5
    b: float = 0.75
    metadata_keys: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, text: str, name: str) -> Self:
        try:
            data = json.loads(text)
            if data["format"] != FORMAT_VERSION:
                raise StoreError(
                    f"{name} has format {data['format']}, and this release reads format "
                    f"{FORMAT_VERSION}. Upgrade llama-index-hybrid-rerank."
                )
            return cls.model_validate(data)
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"The settings stored in {name} are damaged: {error!r}") from error


class Options(BaseModel):
    """What the caller asked for. None leaves the choice to the stored data."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, allow_inf_nan=False)

    language: str | None
    analyzer: Analyzer | None
    k1: float | None = Field(ge=0, strict=True)
    b: float | None = Field(ge=0, le=1, strict=True)
    metadata_keys: tuple[str, ...] | None

    @field_validator("metadata_keys")
    @classmethod
    def _in_one_order(cls, keys: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return None if keys is None else tuple(sorted(set(keys)))

    @classmethod
    def checked(cls, owner: str, *, language: str | None, **others: Any) -> Self:
        try:
            options = cls(
                language=None if language is None else resolve_language(language), **others
            )
        except ValidationError as error:
            raise invalid_options(owner, error) from None
        if options.analyzer and options.language not in (None, options.analyzer.language):
            raise ConfigurationError(
                f"language={language!r} contradicts the analyzer's {options.analyzer.language!r}"
            )
        return options

    def for_new_store(self) -> tuple[StoredSettings, Analyzer]:
        analyzer = self.analyzer or Analyzer(language=self.language or "en")
        scoring = self.model_dump(include={"k1", "b", "metadata_keys"}, exclude_none=True)
        settings = StoredSettings(
            analyzer=analyzer.settings(), analyzer_version=analyzer.version, **scoring
        )
        return settings, analyzer

    def analyzer_for(self, stored: StoredSettings, name: str) -> Analyzer:
        """The analyzer of an existing store, provided that no option contradicts the store."""
        asked = {
            **(self.analyzer.settings() if self.analyzer else {}),
            **self.model_dump(exclude={"analyzer"}, exclude_none=True),
        }
        held = {**stored.analyzer, **stored.model_dump()}
        for option, value in asked.items():
            if value != held.get(option):
                raise ConfigurationError(
                    f"{name} was built with {option}={held.get(option)!r:.200}, not "
                    f"{value!r:.200}. Leave the option out, or index into a new store."
                )
        return self.analyzer or Analyzer.from_settings(stored.analyzer)
