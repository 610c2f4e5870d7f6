"""`hybrid-rerank golden`."""

import os
import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from llama_index_hybrid_rerank.cli.exit_codes import exit_codes
from llama_index_hybrid_rerank.cli.options import Folder, Options, check_output, with_options
from llama_index_hybrid_rerank.cli.terminal import say, stderr
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.support.extras import require

if TYPE_CHECKING:
    from llama_index.core.llms import LLM

_LLM = "Your LLM, which is sent the passages"
_MAX_REPLY_TOKENS = 1024


@with_options("language", "embed_model")
@exit_codes(tell_crashes_apart=True)
def golden_command(
    options: Options,
    folder: Folder,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A new .csv, .tsv, .xlsx or .jsonl file.")
    ] = Path("golden.csv"),
    questions: Annotated[int, typer.Option(min=1, help="How many to write.")] = 50,
    llm_url: Annotated[
        str | None,
        typer.Option(help="An OpenAI-compatible API's base URL.", rich_help_panel=_LLM),
    ] = None,
    llm_model: Annotated[
        str | None, typer.Option(help="The model's name at that URL.", rich_help_panel=_LLM)
    ] = None,
    api_key_env: Annotated[
        str | None,
        typer.Option(help="The environment variable with its key.", rich_help_panel=_LLM),
    ] = None,
    llm: Annotated[
        str | None,
        typer.Option(
            help="Or module:name of a LlamaIndex LLM, or of a function that returns one.",
            rich_help_panel=_LLM,
        ),
    ] = None,
) -> None:
    """Draft a golden set from a folder with your LLM. Every row is marked as model-labelled."""
    if llm and (llm_url or llm_model or api_key_env):
        raise ConfigurationError("Give --llm, or --llm-url with its options, but not both.")
    if not llm and not (llm_url and llm_model):
        raise ConfigurationError(
            "Name the LLM: --llm-url URL --llm-model NAME, or --llm module:name."
        )
    if output.exists():
        raise ConfigurationError(f"{output} exists. Remove it, or give another --output.")

    from llama_index_hybrid_rerank.cli.inputs import open_collection
    from llama_index_hybrid_rerank.evaluation import draft_golden_set
    from llama_index_hybrid_rerank.evaluation.golden import SAVE_SUFFIXES

    check_output(output, SAVE_SUFFIXES)
    writer = _imported(llm) if llm else _served(str(llm_url), str(llm_model), api_key_env)
    indexed = open_collection(folder, options)
    drafted = draft_golden_set(
        indexed.nodes(), llm=writer, num_questions=questions, show_progress=stderr().is_terminal
    )
    drafted.save(output)
    say(
        f"Wrote {len(drafted)} model-labelled questions to {output}. Read them, and add real "
        "and unanswerable ones: drafts echo their passages' words, which flatters BM25."
    )


def _served(url: str, model: str, key_variable: str | None) -> "LLM":
    if not url.startswith(("http://", "https://")):
        raise ConfigurationError("--llm-url must begin with http:// or https://.")
    # Without a key of its own, the client would send OPENAI_API_KEY to whatever URL was given.
    key = "none" if key_variable is None else os.environ.get(key_variable)
    if not key:
        raise ConfigurationError("The environment variable named by --api-key-env is not set.")
    client: LLM = require("llama_index.llms.openai_like", extra="openai").OpenAILike(
        model=model, api_base=url, api_key=key, is_chat_model=True, max_tokens=_MAX_REPLY_TOKENS
    )
    return client


def _imported(name: str) -> "LLM":
    from llama_index.core.llms import LLM

    sys.path.append(os.getcwd())  # An installed command does not look in the current folder.
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"Cannot import --llm {name}: {error}") from error
    if not isinstance(found, LLM) and callable(found):
        found = found()
    if not isinstance(found, LLM):
        raise ConfigurationError(f"--llm {name} is a {type(found).__name__}, not a LlamaIndex LLM.")
    return found
