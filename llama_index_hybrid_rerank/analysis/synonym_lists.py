"""The ways to give synonyms: a mapping, a list of groups, a CSV file or a file in Solr's format."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from llama_index_hybrid_rerank.analysis.characters import strip_accents
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from llama_index_hybrid_rerank.support.decoding import read_text

Groups: TypeAlias = tuple[tuple[str, ...], ...]
SynonymSource: TypeAlias = (
    Mapping[str, str | Iterable[str]] | Iterable[Iterable[str]] | str | os.PathLike[str]
)

MAX_FILE_BYTES = 5 * 2**20
MAX_SYNONYM_LENGTH, MAX_GROUP_SIZE = 200, 100

_DELIMITERS = "\t;,|"
_HEADER_WITHIN_ROWS = 10
_SYNONYM_COLUMN = re.compile(
    r"(?:synonym|sinonimo|alias|equivalente?|variante?|meaning|significado|expansion|expansao"
    r"|definition|definicao|full form|stands for|por extenso)(e?s)?[\W_]*\d*"
)
_WORD_COLUMN = re.compile(
    r"(?:termo?|word|palavra|acronym|acronimo|sigla|abbreviation|abreviatura|abreviacao)s?\W*\d*"
)
_DESCRIPTION_COLUMN = re.compile("description|descricao|name|nome")
_SOLR_ENTRY = re.compile(r"(?:\\.|[^,;\t=]|=(?!>))+")


def synonym_groups(source: SynonymSource | None) -> Groups:
    """The groups of words or phrases that mean the same."""
    if source is None:
        return ()
    if isinstance(source, str | os.PathLike):
        return _read(Path(source).expanduser())
    if isinstance(source, Mapping):
        source = [[key, *(value if _is_list(value) else [value])] for key, value in source.items()]
    groups = []
    for given in source if _is_list(source) else [source]:
        entries = list(given) if _is_list(given) else []
        if len(entries) < 2 or not all(isinstance(one, str) and one.strip() for one in entries):
            raise ConfigurationError(
                "synonyms must be a file's path, or give each word its synonyms as text, as in "
                f"{{'DPO': ['encarregado', 'data protection officer']}}; not {given!r:.200}."
            )
        groups.append(_group(map(str, entries), "synonyms"))
    return tuple(group for group in groups if len(group) > 1)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _group(entries: Iterable[str], place: str) -> tuple[str, ...]:
    group = tuple(dict.fromkeys(filter(None, (" ".join(entry.split()) for entry in entries))))
    if len(group) > MAX_GROUP_SIZE or any(len(entry) > MAX_SYNONYM_LENGTH for entry in group):
        raise ConfigurationError(
            f"{place}: the limit is {MAX_GROUP_SIZE} synonyms of {MAX_SYNONYM_LENGTH} characters "
            f"each, which the group of {group[0][:40]!r} exceeds."
        )
    return group


def _read(path: Path) -> Groups:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".yaml", ".yml"):
        raise InputError(f"{path}: synonyms are read from CSV, or from text in Solr's format.")
    lines = io.StringIO(read_text(path, MAX_FILE_BYTES), newline=None).readlines()
    lines = ["\n" if re.match(r'\s*"?#(?![,;\t|])', line) else line for line in lines]
    is_table = path.suffix.lower() in (".csv", ".tsv") and not any("=>" in one for one in lines)
    rows = _table_rows(lines, path) if is_table else _solr_rows(lines, path)
    found = (_group(entries, f"{path}, line {number}") for number, entries in rows)
    groups = tuple(group for group in found if len(group) > 1)
    if not groups and sum(bool(line.strip()) for line in lines) > is_table:  # or a header alone
        raise InputError(
            f"{path} has no synonyms. Put those that mean the same on one line, with commas "
            "between them: DPO, encarregado"
        )
    return groups


def _solr_rows(lines: list[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        sides = re.split(r"(?<!\\)=>", line)
        if len(sides) > 2 or (len(sides) == 2 and not all(map(str.strip, sides))):
            raise InputError(
                f"{path}, line {number}: '=>' needs words on both sides, and only once."
            )
        entries = (entry for side in sides for entry in _SOLR_ENTRY.findall(side))
        yield number, [re.sub(r"\\(.)", r"\1", entry) for entry in entries]


def _table_rows(lines: list[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    delimiter = max(_DELIMITERS, key=lambda one: sum(one in line for line in unquoted))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[tuple[int, list[str]]] = []
    try:
        rows.extend((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise InputError(
            f"{path}, line {rows[-1][0] + 1 if rows else 1}: a double quote is out of place or "
            f"never closed ({error})."
        ) from None
    top = (at for at, (_, cells) in enumerate(rows[:_HEADER_WITHIN_ROWS]) if _is_header(cells))
    start = next(top, -1)
    header = _names(rows[start][1]) if start >= 0 else []
    unread = _unread_columns(header)
    for number, cells in rows[start + 1 :]:
        if _names(cells) != header:
            named = zip([*header, *[""] * len(cells)], cells, strict=False)
            yield (
                number,
                [e for name, cell in named if name not in unread for e in _entries(name, cell)],
            )


def _unread_columns(header: list[str]) -> list[str]:
    """Those about the words, such as "Owner". Two are always read: "Produto" beside "Sinônimo"."""
    known = list(filter(_holds_words, header))
    others = [name for name in header if name and name not in known]
    others.sort(key=lambda name: (name == "id", not _DESCRIPTION_COLUMN.fullmatch(name)))
    has_words = len(known) > 1 and any(map(_WORD_COLUMN.fullmatch, known))
    return others if has_words else others[1:]


def _holds_words(column: str) -> bool:
    return bool(_WORD_COLUMN.fullmatch(column) or _SYNONYM_COLUMN.fullmatch(column))


def _names(cells: list[str]) -> list[str]:
    return [strip_accents(cell.strip().lower()) for cell in cells]


def _is_header(cells: list[str]) -> bool:
    names = list(filter(None, _names(cells)))
    if len(names) > 1 and any(name.startswith(("synonym", "sinonimo")) for name in names):
        return True
    # One such name may well be a synonym itself, as in "nickname,alias".
    known = sum(map(_holds_words, names))
    return known > 1 or (known == 1 and any(map(_DESCRIPTION_COLUMN.fullmatch, names)))


def _entries(column: str, cell: str) -> list[str]:
    """A comma may belong to a name, so it parts synonyms only under a heading in the plural."""
    named = _SYNONYM_COLUMN.fullmatch(column)
    return re.split(r"[,;|\n]" if named and named[1] else r"[;|\n]", cell)
