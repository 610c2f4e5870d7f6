"""Pydantic models whose bad options raise this package's error."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.support.checks import near_name


class CheckedOptions(BaseModel):
    """Put it first among a model's bases."""

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise invalid_options(type(self).__name__, error, type(self).model_fields) from None


def invalid_options(
    owner: str, error: ValidationError, known: Iterable[str] = ()
) -> ConfigurationError:
    """Pydantic's complaints as one line that names each option, and never shows its value."""
    problems = []
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            near = near_name(name, known)
            cause = "unknown option" + (f" (use {near})" if near else "")
        problems.append(f"{name}: {cause}" if name else cause)
    return ConfigurationError(f"{owner}: {'; '.join(problems)}")
