"""The arguments of LlamaIndex's two `SentenceTransformerRerank` classes, as our options."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index_hybrid_rerank.errors import ConfigurationError

USE_THE_STOCK_CLASS = "use RerankAdapter(SentenceTransformerRerank(...))"

# Core's class, and the sbert-rerank integration's. The first argument's type tells them apart.
_CORE_ORDER = ("top_n", "model", "device", "keep_retrieval_score", "trust_remote_code")
_SBERT_ORDER = (
    *("model", "device", "cache_folder"),
    *("top_n", "keep_retrieval_score", "cross_encoder_kwargs"),
)

# Keywords of sentence-transformers' `CrossEncoder`, with those of its older releases.
_SAME_MEANING = {
    "max_length": "max_length",
    "revision": "revision",
    "cache_folder": "cache_folder",
    "cache_dir": "cache_folder",
    "trust_remote_code": "trust_remote_code",
}
_INSTEAD = {
    "model": "pass model=",
    "device": "pass device=",
    "token": "set HF_TOKEN in the environment",
    "local_files_only": "set HF_HUB_OFFLINE=1 in the environment",
    "backend": "leave it out, as a CPU uses ONNX Runtime and any other device= uses torch",
    **dict.fromkeys(
        ("activation_fn", "default_activation_function"),
        "leave it out, as a score is the sigmoid, and logits() gives the raw output",
    ),
    **dict.fromkeys(
        ("model_kwargs", "automodel_args"),
        f'pass precision="fast" for fewer bits, or else {USE_THE_STOCK_CLASS}',
    ),
}


def as_options(owner: str, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments by our names. One that has no equal here is refused."""
    model_first = bool(positional) and isinstance(positional[0], str | os.PathLike)
    order = _SBERT_ORDER if model_first else _CORE_ORDER
    if len(positional) > len(order):
        raise ConfigurationError(f"{owner} takes only these by position: {', '.join(order)}")
    options = dict(zip(order, positional, strict=False))
    if twice := sorted(options.keys() & named.keys()):
        raise ConfigurationError(f"{owner}: {twice[0]} is given both by position and by name")
    options |= named
    for name, value in _unpacked(owner, options.pop("cross_encoder_kwargs", None)):
        if options.get(name) not in (None, value):
            raise ConfigurationError(f"{owner}: {name} contradicts cross_encoder_kwargs")
        options[name] = value
    return options


def _unpacked(owner: str, keywords: object) -> list[tuple[str, Any]]:
    if keywords is None:
        return []
    if not isinstance(keywords, Mapping):
        raise ConfigurationError(f"{owner}: cross_encoder_kwargs must be a dict")
    given = {name: value for name, value in keywords.items() if value is not None}
    if refused := [name for name in given if name not in _SAME_MEANING]:
        advice = (f"{name} ({_INSTEAD.get(name, USE_THE_STOCK_CLASS)})" for name in refused)
        raise ConfigurationError(f"{owner}: cross_encoder_kwargs cannot hold {'; '.join(advice)}")
    return [(_SAME_MEANING[name], value) for name, value in given.items()]
