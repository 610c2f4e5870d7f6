"""The settings kept with the data, as they are stored."""

import json
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.settings import StoreSettings
from llama_index_hybrid_rerank.support.files import check_format_version

SETTINGS_KEY = "hybrid_rerank"
# Covers these settings, the facets and both engines' layouts.
FORMAT_VERSION: Final = 1


class StoredSettings(BaseModel):
    """Stored as one JSON string, since engines merge nested objects."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = FORMAT_VERSION
    analyzer: dict[str, Any]
    analyzer_version: str  # the `terms_version` that the nodes were indexed under
    k1: float = 1.5
    b: float = 0.75
    metadata_keys: tuple[str, ...] | None = None

    @classmethod
    def of(cls, settings: StoreSettings) -> Self:
        return cls(
            analyzer=settings.analyzer.settings(),
            analyzer_version=settings.terms_version,
            k1=settings.k1,
            b=settings.b,
            metadata_keys=settings.metadata_keys,
        )

    @classmethod
    def parse(cls, text: str, name: str) -> Self:
        try:
            data = json.loads(text)
            check_format_version(name, data["format"], FORMAT_VERSION, StoreError)
            return cls.model_validate(data)
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"The settings stored in {name} are damaged: {error!r}") from error
