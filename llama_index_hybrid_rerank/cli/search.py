"""`hybrid-rerank search`."""

from pathlib import Path
from typing import Annotated

import typer

from llama_index_hybrid_rerank.cli.exit_codes import exit_codes
from llama_index_hybrid_rerank.cli.options import Options, with_options
from llama_index_hybrid_rerank.errors import InputError


@with_options()
@exit_codes(tell_crashes_apart=False)
def search_command(
    options: Options,
    folder: Annotated[
        Path, typer.Argument(help="Text, Markdown, PDF, docx and HTML files, at any depth.")
    ],
    question: Annotated[str, typer.Argument(help="A question, some words or a code, in quotes.")],
    top_n: Annotated[
        int | None, typer.Option(min=1, help="How many passages to print.", show_default="5")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with whole passages, as UTF-8.")
    ] = False,
) -> None:
    """Print the passages of a folder that best answer a question. Needs no API key or server."""
    # Mistakes are reported before the seconds that LlamaIndex takes to import.
    from llama_index_hybrid_rerank.cli.readers.folder import check_folder

    question = question.encode(errors="replace").decode()  # bytes that the locale could not read
    if not question.strip():
        raise InputError('The question is empty. Put it in quotes after the folder: "like this".')
    check_folder(folder.expanduser())
    settings = options.settings

    from llama_index_hybrid_rerank.cli.folder_index import open_folder_index
    from llama_index_hybrid_rerank.cli.search_results import print_json, print_passages, search
    from llama_index_hybrid_rerank.stores.text import check_query

    check_query(question)
    indexed = open_folder_index(folder, options)
    results = search(indexed, indexed.engine(config=settings, top_n=top_n), question)
    (print_json if as_json else print_passages)(results)
