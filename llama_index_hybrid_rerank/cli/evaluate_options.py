"""The arguments that `eval`, `tune` and `golden` share, and their exit codes."""

import os
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llama_index_hybrid_rerank.cli.terminal import say, stderr
from llama_index_hybrid_rerank.errors import (
    ConfigurationError,
    HybridRerankError,
    InputError,
    MissingExtraError,
)
from llama_index_hybrid_rerank.support.decoding import printable

if TYPE_CHECKING:
    from llama_index_hybrid_rerank.config import HybridConfig

REGRESSION, BAD_INPUT, CRASH = 1, 2, 3

Folder = Annotated[Path, typer.Argument(help="A folder of documents, or a BEIR collection.")]
Golden = Annotated[
    Path | None,
    typer.Argument(help="The golden set: CSV, TSV, xlsx or JSON Lines. A BEIR folder has its own."),
]
Sample = Annotated[
    int | None, typer.Option(min=1, help="Use this many questions, drawn at random.")
]
Language = Annotated[
    str | None, typer.Option(help="A code, locale or name.", show_default="detected")
]
ChunkSize = Annotated[
    int | None, typer.Option(min=1, help="Tokens in a chunk.", show_default="what the model reads")
]
EmbedModel = Annotated[
    str | None,
    typer.Option(help="An embedding model's name or folder.", show_default="by language"),
]
Reranker = Annotated[
    str | None, typer.Option(help="A cross-encoder's name or folder.", show_default="by language")
]
NoRerank = Annotated[bool, typer.Option("--no-rerank", help="Stop after fusion.")]
Config = Annotated[Path | None, typer.Option(help="Settings saved by the tune command.")]
CHUNKERS = "fixed, recursive, semantic, late or parent-child"


@contextmanager
def exit_codes() -> Iterator[None]:
    """Keep exit code 1 for regressions: Python's own for any exception is 1 too."""
    try:
        yield
    except typer.Exit:
        raise
    except (InputError, ConfigurationError, MissingExtraError) as error:
        say(" ".join([f"Error: {error}", *getattr(error, "__notes__", [])]), style="red")
        raise typer.Exit(BAD_INPUT) from error
    except (Exception, SystemExit) as error:  # Rich exits with 1 when a pipe is closed.
        expected = isinstance(error, HybridRerankError | OSError | SystemExit)
        lines = (traceback.format_exception_only if expected else traceback.format_exception)(error)
        stderr().print(printable("".join(lines).rstrip()), soft_wrap=True)
        say("The run failed, so it says nothing about retrieval.", style="red")
        raise typer.Exit(CRASH) from error


def read_settings(
    config: Path | None, *, language: str | None, reranker: str | None, no_rerank: bool
) -> "HybridConfig":
    """The saved settings, or the defaults, with the command's options on top."""
    from llama_index_hybrid_rerank.config import HybridConfig
    from llama_index_hybrid_rerank.pipeline.options import merged_config

    if no_rerank and reranker:
        raise ConfigurationError("--reranker and --no-rerank contradict each other. Give one.")
    changes: dict[str, Any] = {} if language is None else {"language": language}
    if reranker:
        changes.update(rerank=True, reranker_model=reranker)
    if no_rerank:
        changes.update(rerank=False, min_score=None)
    settings = merged_config(HybridConfig.load(config) if config else None, changes)
    if settings.num_queries > 1:
        raise ConfigurationError(
            f"{config} asks for rewrites, and this command has no LLM. Set num_queries to 1."
        )
    return settings


def check_output(path: Path, suffixes: Sequence[str], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now, not after a long run, a file that could not or must not be written."""
    if path.suffix.lower() not in suffixes:
        raise ConfigurationError(f"{path} must end in {' or '.join(suffixes)}.")
    if any(given and given.resolve() == path.resolve() for given in inputs):
        raise ConfigurationError(f"{path} is also an input of this run; write to another file.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigurationError(f"Cannot write {path}.")
