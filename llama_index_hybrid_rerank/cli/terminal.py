"""Where the commands write. Results go to stdout; progress, warnings and errors to stderr."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from llama_index_hybrid_rerank.support.decoding import printable_line

T = TypeVar("T")


def stdout() -> Console:
    """A console that prints strings as they are, with no markup."""
    return Console(markup=False, emoji=False, highlight=False)


def stderr() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str, *, style: str | None = None) -> None:
    """Write exactly one line to stderr."""
    stderr().print(printable_line(message), style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(message, style="yellow")


def progress_bar() -> Progress:
    """A bar that clears itself in a terminal, and leaves its last state in a log."""
    console = stderr()
    return Progress(console=console, transient=console.is_terminal, redirect_stdout=False)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items under a progress bar."""
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
