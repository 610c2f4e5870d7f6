"""Bring the cached text of a folder up to date, reading only the files that changed."""

from collections import Counter
from collections.abc import Iterable, Mapping

from llama_index_hybrid_rerank.cli.folder_cache import UNDETERMINED, FileText, FolderCache
from llama_index_hybrid_rerank.cli.readers.files import read_file
from llama_index_hybrid_rerank.cli.readers.folder import Listing
from llama_index_hybrid_rerank.cli.terminal import progress, warn
from llama_index_hybrid_rerank.errors import InputError

_OTHER_TYPES_NAMED = 10
# Fewer files than this are read before a bar could be seen.
_FILES_WORTH_A_BAR = 20


def update_texts(
    listing: Listing, cache: FolderCache
) -> tuple[dict[str, FileText], dict[str, str]]:
    """Each file's text, and for each file that could not be read, the reason."""
    cached, skipped = cache.texts(), dict(listing.unreadable)
    texts = {
        name: cached[name]
        for name, file in listing.files.items()
        if name in cached and cached[name].stamp == file.stamp
    }
    changed = [name for name in listing.files if name not in texts]
    is_long = len(changed) >= _FILES_WORTH_A_BAR
    for name in progress(changed, "Reading") if is_long else changed:
        path, stamp = listing.files[name]
        try:
            pages = read_file(path)
        except InputError as error:
            skipped[name] = str(error)
            continue
        texts[name] = FileText.of(stamp, pages)
        cache.save_text(name, texts[name])
    cache.forget(cached.keys() - texts.keys())
    return {name: texts[name] for name in sorted(texts) if texts[name].pages}, skipped


def main_language(texts: Iterable[FileText]) -> str:
    """The language of most of the text. The root keeps one long file from outvoting many."""
    votes: Counter[str] = Counter()
    for text in texts:
        # Prose in a language that is not ours needs the multilingual models. Figures need none.
        if text.language != UNDETERMINED or text.is_prose:
            votes[text.language] += int(sum(len(page.text) for page in text.pages) ** 0.5)
    return max(votes, key=votes.__getitem__, default="en")


def report_skipped(skipped: Mapping[str, str], other_types: list[str]) -> None:
    for name, reason in skipped.items():
        warn(f"Skipped {name}: {reason}.")
    if other_types:
        unnamed = len(other_types) - _OTHER_TYPES_NAMED
        names = ", ".join(other_types[:_OTHER_TYPES_NAMED])
        rest = f" and {unnamed} more" if unnamed > 0 else ""
        warn(f"Skipped {names}{rest}: not text, Markdown, PDF, docx or HTML.")
