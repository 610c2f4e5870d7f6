"""Optional dependencies, which load on first use."""

from importlib import import_module
from typing import Any

from llama_index_hybrid_rerank.errors import MissingExtraError


def require(module: str, *, extra: str) -> Any:
    """Import an optional module, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"Cannot import {module} ({error}). "
            f'Install it with: pip install "llama-index-hybrid-rerank[{extra}]"'
        ) from error
