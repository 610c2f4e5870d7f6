"""The pipeline's settings, as a value that can be tuned, saved and loaded."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_serializer, field_validator, model_validator

from llama_index_hybrid_rerank.analysis import resolve_language
from llama_index_hybrid_rerank.analysis.languages import AUTO
from llama_index_hybrid_rerank.analysis.synonym_lists import Groups, synonym_groups
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.fusion import ADAPTIVE
from llama_index_hybrid_rerank.postprocessors.boost import MetadataBoost
from llama_index_hybrid_rerank.stores.settings import checked_weights
from llama_index_hybrid_rerank.support.files import check_format_version, write_file
from llama_index_hybrid_rerank.support.options import CheckedOptions

FORMAT_VERSION = 3

WHOLE_POOL = 30
# Multilingual embeddings are weaker, and more often leave the answer low in the fused list.
_ENGLISH_POOL, _MULTILINGUAL_POOL = 12, 16
_EVEN = 0.5
_FIXED_WEIGHTS = frozenset({"lexical_weight", "rrf_k", "blend"})
_SINCE_FORMAT_3 = frozenset(
    {"typos", "synonyms", "phrases", "metadata_weights", "boosts", "max_per_document"}
)

logger = logging.getLogger(__name__)


class HybridConfig(CheckedOptions):
    """Settings for `hybrid_query_engine`, which also takes each field as a keyword argument.

    Some defaults follow from the fields that are given. Naming `lexical_weight`, `rrf_k` or
    `blend` without `mode` asks for fixed weights, and so for "relative_score". Passages are read
    whole and exactly under every mode but "adaptive", and under a `min_score`.

    Example:
        HybridConfig(language="pt", pool_size=20).save("hybrid.json")
        engine = hybrid_query_engine(index, config=HybridConfig.load("hybrid.json"))
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    language: str | None = Field(default=None, description='Or "auto". Unset: the store\'s.')
    mode: Literal["reciprocal_rerank", "relative_score", "dist_based_score", "adaptive"] = (
        "adaptive"
    )
    lexical_weight: float = Field(default=_EVEN, ge=0, le=1, description="Dense gets the rest.")
    rrf_k: int = Field(default=60, ge=0)
    retriever_top_k: int = Field(default=100, ge=1, description="The depth of each search.")
    exact_identifiers: bool = True
    typos: bool = True
    synonyms: Groups = Field(default=(), description="A mapping, groups, or a file to read now.")
    phrases: bool = Field(default=True, description="Passages with a quoted phrase stay first.")
    metadata_weights: dict[str, float] | None = Field(
        default=None, description="Unset: the store's."
    )
    num_queries: int = Field(default=1, ge=1, description="Above 1, the LLM rewrites the question.")
    pool_size: int = Field(
        default=_ENGLISH_POOL, ge=1, description="How many fused passages are reranked."
    )
    rerank: bool = True
    reranker_model: str | None = Field(default=None, description="Unset: chosen by language.")
    reading: Literal["whole", "focused"] = "focused"
    precision: Literal["exact", "fast"] = "fast"
    reranker_weight: float = Field(default=1.0, ge=0, description='Under "adaptive".')
    blend: float = Field(default=0.5, ge=0, le=1, description="Under the other modes.")
    min_score: float | None = None
    min_score_model: str | None = Field(default=None, description="What min_score holds for.")
    boosts: tuple[MetadataBoost, ...] = ()
    diversity: bool = True
    max_per_document: int | None = Field(default=None, ge=1)
    parents: bool = False
    top_n: int = Field(default=5, ge=1)
    not_found_message: str | None = Field(default=None, description="Unset: chosen by language.")

    @field_validator("language")
    @classmethod
    def _language_code(cls, language: str | None) -> str | None:
        return language if language is None or language == AUTO else resolve_language(language)

    _groups = field_validator("synonyms", mode="before")(synonym_groups)
    _weights = field_validator("metadata_weights", mode="before")(checked_weights)

    @field_validator("boosts", mode="plain")
    @classmethod
    def _own_boosts(cls, boosts: object) -> tuple[MetadataBoost, ...]:
        """Copies, from boosts or from their settings as a file holds them."""
        given = () if boosts is None else boosts
        if isinstance(given, list | tuple) and all(
            isinstance(b, MetadataBoost | dict) for b in given
        ):
            own = [MetadataBoost(**b) if isinstance(b, dict) else b.model_copy() for b in given]
            if any(boost.top_n for boost in own):
                raise ValueError("a boost's top_n has no effect here; set the engine's")
            return tuple(own)
        raise ValueError(
            "must be a list such as [MetadataBoost(key='updated', half_life_days=365)]"
        )

    @field_serializer("boosts")
    def _boost_settings(self, boosts: tuple[MetadataBoost, ...]) -> list[dict[str, Any]]:
        return [boost.settings() for boost in boosts]

    @model_validator(mode="after")
    def _threshold_has_a_model(self) -> Self:
        if self.min_score is not None and not self.rerank:
            raise ValueError("min_score applies to a reranker's scores, and reranking is off")
        return self

    @model_validator(mode="after")
    def _dependent_defaults(self) -> Self:
        """They stay unset, so that a copy with other fields works them out again."""

        def default(name: str, value: object) -> None:
            if name not in self.model_fields_set:
                self.__dict__[name] = value

        if self.model_fields_set & _FIXED_WEIGHTS:
            default("mode", "relative_score")
        if self.mode != ADAPTIVE:
            default("lexical_weight", 0.7)
        if self.mode != ADAPTIVE or self.min_score is not None:
            default("reading", "whole")
        if self.reading == "whole":
            default("precision", "exact")
        pool = _ENGLISH_POOL if self.language in (None, AUTO, "en") else _MULTILINGUAL_POOL
        default("pool_size", max(pool, self.top_n) if skims(self) else WHOLE_POOL)
        return self

    def __hash__(self) -> int:
        return hash(tuple(value for _, value in self if not isinstance(value, dict)))

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        fields = self.model_dump(exclude_unset=True)
        if self.boosts:  # themselves, since they know which dates they have warned of
            fields["boosts"] = self.boosts
        if self.mode == ADAPTIVE:
            if self._asks_for_fixed_weights(changes):
                changes.setdefault("mode", "relative_score")
            if changes.get("mode", ADAPTIVE) != ADAPTIVE:
                fields = {name: fields[name] for name in fields.keys() - self._bound_to_the_mode()}
        changed = type(self)(**{**fields, **changes})
        outgrown = "top_n" in changes and changed.top_n > changed.pool_size
        if outgrown and "pool_size" not in changes and skims(changed):
            changed = changed.replace(pool_size=changed.top_n)
        if "min_score" not in changes:
            self.check_reading(changed.reading, changed.precision)
        return changed

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """`replace`, so that the defaults follow here too."""
        return self.replace(**(update or {}))

    def _asks_for_fixed_weights(self, changes: Mapping[str, Any]) -> bool:
        """Where the adaptive mode was asked for, a lexical weight only leans it.

        Files record the mode unasked, with every field; engines do so with a blend and no weight.
        """
        given = self.model_fields_set
        recorded = self._names_every_field() or ("blend" in given and "lexical_weight" not in given)
        asked = ("mode" in given and not recorded) or self.lexical_weight != _EVEN
        named = changes.keys() & _FIXED_WEIGHTS
        return bool(named - {"lexical_weight"} if asked else named)

    def _bound_to_the_mode(self) -> set[str]:
        """The fields that do not go along from the adaptive mode to fixed weights."""
        names = {"lexical_weight"} if self.lexical_weight == _EVEN else set()  # A lean goes along.
        if self._names_every_field() and self.min_score is None:
            usual = type(self)(language=self.language, top_n=self.top_n)
            reads = ("reading", "precision", "pool_size")
            names.update(name for name in reads if getattr(self, name) == getattr(usual, name))
        return names

    def _names_every_field(self) -> bool:
        """As a saved file does, even those that have their defaults."""
        return self.model_fields_set >= type(self).model_fields.keys() - _SINCE_FORMAT_3

    def check_reading(self, reading: str, precision: str) -> None:
        """Refuse to carry `min_score` over to other scores than those it was set for."""
        if self.min_score is None or (reading, precision) == (self.reading, self.precision):
            return
        problem = (
            f"min_score was set for reading={self.reading!r} and precision={self.precision!r}, "
            f"not for {reading!r} and {precision!r}. Calibrate it again, or pass min_score anew."
        )
        if reading != "whole" or self.reading != "whole":
            raise ConfigurationError(problem)
        logger.warning(problem)  # Programs that change only this have always run.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every field as JSON, atomically, so that new defaults never change a saved one."""
        content = {"format_version": FORMAT_VERSION, **self.model_dump()}
        try:
            write_file(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
        except OSError as error:
            raise ConfigurationError(f"Cannot write the config {path}: {error}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. Fields that it leaves out take their defaults."""
        try:
            content = json.loads(Path(path).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise ConfigurationError(f"Cannot read the config {path}: {error}") from error
        version = content.pop("format_version", None) if isinstance(content, dict) else None
        if type(version) is not int or version < 1:
            raise ConfigurationError(f'{path} is not a HybridConfig: it has no "format_version"')
        check_format_version(path, version, FORMAT_VERSION, ConfigurationError)
        if version == 1:  # It knew neither adaptive fusion nor focused reading.
            content = {"mode": "relative_score", "reading": "whole", **content}
        if version < 3:  # Questions were searched as they were typed.
            content = {"typos": False, "phrases": False, **content}
        try:
            return cls(**content)
        except ConfigurationError as error:
            raise ConfigurationError(f"{path}: {error}") from None


def skims(config: HybridConfig) -> bool:
    """Whether the cross-encoder reads excerpts of a small pool, with the rest kept behind it."""
    return config.mode == ADAPTIVE and config.rerank and config.reading == "focused"
