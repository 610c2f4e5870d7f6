"""Keyword arguments, a config and a reranker, checked against each other and merged."""

import inspect
from collections.abc import Iterable
from typing import Any, cast

from llama_index.core import VectorStoreIndex
from llama_index.core.llms import LLM
from llama_index.core.llms.utils import LLMType, resolve_llm
from llama_index.core.response_synthesizers import get_response_synthesizer

from llama_index_hybrid_rerank.analysis.languages import AUTO, check_same_language
from llama_index_hybrid_rerank.compat.indexes import callback_manager_of, is_named
from llama_index_hybrid_rerank.config import HybridConfig
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.fusion import ADAPTIVE
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from llama_index_hybrid_rerank.postprocessors.cross_encoder import CrossEncoderRerank
from llama_index_hybrid_rerank.retrievers.dense_stock import without_stock_defaults
from llama_index_hybrid_rerank.support.checks import near_name

_ANSWER_OPTIONS = inspect.signature(get_response_synthesizer).parameters
_MODEL_OPTIONS = ("reranker_model", "reading", "precision")
_RERANKING_OPTIONS = (*_MODEL_OPTIONS, "reranker_weight", "blend", "min_score", "min_score_model")
_INHERITED = {"top_n": "top_n", "passages_read": "pool_size", "reranker_weight": "reranker_weight"}
_HINTS = {
    "similarity_top_k": "top_n (passages returned) or retriever_top_k (depth of each search)",
    "object_map": "VectorStoreIndex(objects=[...]), whose objects are followed",
    "retriever": "RetrieverQueryEngine.from_args(HybridFusionRetriever([...])) for your own",
    "retriever_weights": "lexical_weight",
}


def split_options(
    options: dict[str, Any], other_names: Iterable[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for `HybridConfig`, and those for LlamaIndex's response synthesizer."""
    options = without_stock_defaults(options, weight="lexical_weight", returned="top_n")
    if not options.get("object_map"):
        options.pop("object_map", None)
    known = {*HybridConfig.model_fields, *_ANSWER_OPTIONS}
    for name in options.keys() - known:
        hint = _HINTS.get(name) or near_name(name, [*known, *other_names])
        raise ConfigurationError(
            f"hybrid_query_engine has no option {name!r}" + (f"; use {hint}" if hint else "")
        )
    return (
        {name: value for name, value in options.items() if name in HybridConfig.model_fields},
        {name: value for name, value in options.items() if name in _ANSWER_OPTIONS},
    )


def check_own_synthesizer(answer_options: dict[str, Any]) -> None:
    """Beside one, LlamaIndex ignores the options for the answer. `verbose` is the search's too."""
    if unused := [
        name
        for name, value in answer_options.items()
        if name != "verbose" and value != _ANSWER_OPTIONS[name].default
    ]:
        raise ConfigurationError(
            f"{', '.join(unused)} has no effect, because response_synthesizer= is given; "
            "pass it to get_response_synthesizer"
        )


def resolved_llm(llm: LLMType | None, index: VectorStoreIndex) -> LLM | None:
    """A name or a LangChain model, as `as_query_engine` reads it. An `LLM` stays as it is."""
    if not isinstance(llm, str) and not is_named(llm, "BaseLanguageModel"):
        return cast(LLM | None, llm)
    try:
        return resolve_llm(llm, callback_manager=callback_manager_of(index))
    except ValueError as error:
        raise ConfigurationError(f"llm={llm!r} cannot be loaded; pass an LLM. {error}") from error


def merged_config(config: HybridConfig | None, settings: dict[str, Any]) -> HybridConfig:
    """`config` with keyword arguments on top. They may change it, but not contradict it."""
    if config is None:
        config = HybridConfig()
    if not isinstance(config, HybridConfig):
        raise ConfigurationError(
            f"config= takes a HybridConfig, not {type(config).__name__}; for a file, pass "
            "HybridConfig.load(path)"
        )
    check_same_language(settings.get("language") or None, config.language, "the config")
    if settings.get("language") == AUTO and config.language:
        settings = {**settings, "language": config.language}
    if "min_score" in settings:  # a new threshold is not the calibrated one
        settings = {"min_score_model": None, **settings}
    merged = config.replace(**settings)
    if not merged.rerank:
        _refuse(settings, _RERANKING_OPTIONS, "reranking is off")
    if merged.mode != "reciprocal_rerank":
        _refuse(settings, ["rrf_k"], f"the mode is {merged.mode!r}, not 'reciprocal_rerank'")
    unused = "blend" if merged.mode == ADAPTIVE else "reranker_weight"
    _refuse(settings, [unused], f"the mode is {merged.mode!r}")
    if "pool_size" in settings and merged.pool_size < merged.top_n:
        raise ConfigurationError(
            f"pool_size={merged.pool_size} is too small for top_n={merged.top_n}"
        )
    return merged


def with_reranker_settings(
    config: HybridConfig, settings: dict[str, Any], reranker: BaseRerank
) -> HybridConfig:
    """`config`, with the user's reranker's own settings where nothing else gives one."""
    _refuse(settings, _MODEL_OPTIONS, "reranker= is given; set it on the reranker")
    given = config.model_fields_set
    inherited: dict[str, Any] = {"reranker_model": None, "mode": config.mode}
    for field, name in _INHERITED.items():
        own = getattr(reranker, field)
        if field in reranker.model_fields_set and name not in given and own is not None:
            inherited[name] = own
    if "blend" not in given:
        inherited["blend"] = reranker.blend
        if "mode" in given and config.mode == ADAPTIVE:  # This shows that it was asked for.
            inherited["lexical_weight"] = config.lexical_weight
    has_blend = reranker.blend or "blend" in reranker.model_fields_set
    if has_blend and reranker.reranker_weight is None and "mode" not in given:
        _refuse(settings, ["reranker_weight"], "the reranker has a blend")
        inherited["mode"] = "relative_score"
    if config.min_score is None and "min_score" not in settings:
        inherited["min_score"] = reranker.min_score
    if config.min_score is None or "min_score" in settings:  # The threshold is this reranker's.
        inherited = {"min_score": config.min_score, **inherited, **reading_of(reranker)}
    return config.replace(**inherited)


def reading_of(reranker: BaseRerank) -> dict[str, str]:
    """The config's fields that say how this reranker reads."""
    if isinstance(reranker, CrossEncoderRerank):
        return {"reading": reranker.reading, "precision": reranker.precision}
    return {"reading": "whole"}


def check_threshold(config: HybridConfig, reranker: BaseRerank) -> None:
    if config.min_score is not None and config.min_score_model not in (None, reranker.model_name):
        raise ConfigurationError(
            f"min_score was calibrated for {config.min_score_model}, and means nothing for "
            f"{reranker.model_name}. Calibrate it again, or pass min_score=None."
        )
    if isinstance(reranker, CrossEncoderRerank):
        config.check_reading(reranker.reading, reranker.precision)


def _refuse(settings: dict[str, Any], names: Iterable[str], reason: str) -> None:
    for name in names:
        if settings.get(name) is not None:
            raise ConfigurationError(f"{name} has no effect, because {reason}")
