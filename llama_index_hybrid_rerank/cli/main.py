"""The entry point. Commands import what is slow to load only when they run."""

import io
import logging
import os
import sys
import warnings
from importlib import metadata
from typing import Annotated

import typer

from llama_index_hybrid_rerank.cli.evaluate import eval_command
from llama_index_hybrid_rerank.cli.golden import golden_command
from llama_index_hybrid_rerank.cli.search import search_command
from llama_index_hybrid_rerank.cli.terminal import say, warn
from llama_index_hybrid_rerank.cli.tune import tune_command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print the documents held in local variables
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("search")(search_command)
app.command("eval")(eval_command)
app.command("tune")(tune_command)
app.command("golden")(golden_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(metadata.version("llama-index-hybrid-rerank"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Search a folder of documents, and measure how well the search works."""


def main() -> None:
    _tidy_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows code page lacks most characters
    app(prog_name="hybrid-rerank")


class _OneLineHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


def _tidy_stderr() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.getLogger("llama_index_hybrid_rerank").addHandler(_OneLineHandler())
    # Exporting a model is the one long wait that has no progress bar.
    logging.getLogger("llama_index_hybrid_rerank.inference").setLevel(logging.INFO)
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # we name the file; it would not
    warnings.showwarning = lambda message, *_, **__: warn(f"Warning: {message}")


if __name__ == "__main__":
    main()
