"""Checks of arguments. Each error names the argument and says what it takes."""

import math
import os
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import TypeVar

from llama_index_hybrid_rerank.errors import ConfigurationError

T = TypeVar("T")

# At difflib's own 0.6, `embed_modle` is taken for `mode`.
_MISSPELLING_SIMILARITY = 0.8


def checked_count(name: str, value: object, *, minimum: int = 1) -> int:
    """A whole number, NumPy's included."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < minimum:
        raise ConfigurationError(
            f"{name} must be a whole number of at least {minimum}, not {value!r}"
        )
    return int(value)


def checked_flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise ConfigurationError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def checked_positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ConfigurationError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def checked_timeout(name: str, value: object) -> float | None:
    return None if value is None else checked_positive(name, value)


def checked_list(name: str, values: Iterable[T], kind: type, example: str) -> list[T]:
    items = list(values) if isinstance(values, Iterable) else None
    if items is None or not all(isinstance(item, kind) for item in items):
        raise ConfigurationError(f"{name} must be a list such as {example}, not {values!r}")
    return items


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ConfigurationError(f"path must name a file or a folder, not {path!r}")
    return Path(path).expanduser().resolve()


def near_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is a misspelling of, if any."""
    near = get_close_matches(name.lower(), list(known), n=1, cutoff=_MISSPELLING_SIMILARITY)
    return near[0] if near else None
