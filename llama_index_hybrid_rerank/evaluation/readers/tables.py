"""CSV, TSV and xlsx files to records."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.evaluation.readers.cells import is_blank, split_labels
from llama_index_hybrid_rerank.evaluation.readers.columns import (
    EXPECTED_COLUMNS,
    LABEL_ROLES,
    is_header,
    role_of,
)
from llama_index_hybrid_rerank.evaluation.readers.files import read_bytes, read_text
from llama_index_hybrid_rerank.evaluation.readers.records import Record, located
from llama_index_hybrid_rerank.evaluation.writers import unguard

_HEADER_WITHIN_ROWS = 50
_MAX_UNPACKED_BYTES = 100 * 2**20
_MAX_CELLS = 5_000_000

Row = tuple[int, Sequence[Any]]


def read_delimited(path: Path) -> Iterator[Record]:
    """Read a CSV or TSV file. The header shows which delimiter it uses."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    start, delimiter = _find_header(lines, path)
    rows = _split(lines, start, delimiter, path)
    usual_width = Counter(len(cells) for _, cells in rows if any(cells)).most_common(1)[0][0]
    width = len(rows[0][1])
    for number, cells in rows:
        if any(cell.strip() for cell in cells[width:]) or (
            len(cells) > width == usual_width and any(cells)
        ):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under a header of {width}; "
                f"put text that contains {delimiter!r} in double quotes."
            )
    return _records([(number, list(map(unguard, cells))) for number, cells in rows], str(path))


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    for start, line in enumerate(lines[:_HEADER_WITHIN_ROWS]):
        for delimiter in ",;\t|":
            cells = [cell.strip() for cell in line[:10_000].split(delimiter)]
            if is_header(cells):
                return start, delimiter
    first = next((line.strip() for line in lines if line.strip()), None)
    found = f"it begins with {first[:80]!r}" if first else "it is empty"
    raise InputError(f"{path}, row 1: no header with {EXPECTED_COLUMNS}; {found}.")


def _split(lines: list[str], start: int, delimiter: str, path: Path) -> list[Row]:
    rows: list[Row] = []
    position = start
    while position < len(lines):
        remaining = (lines[index] for index in range(position, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        number = start + len(rows) + 1
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error as error:
            cells, used = _split_as_typed(lines[position], delimiter), 1
            if not cells:
                raise InputError(
                    f"{path}, row {number}: a double quote is out of place or never closed "
                    f"({error})."
                ) from None
        rows.append((number, cells))
        position += used
    return rows


def _split_as_typed(line: str, delimiter: str) -> list[str]:
    """Split a line whose quotes are not CSV's, if they pair up: ``"Férias" conta?;rh.md``."""
    if line.count('"') % 2 or len(line) > csv.field_size_limit():
        return []
    cells = re.split(rf'{re.escape(delimiter)}(?=(?:[^"]*"[^"]*")*[^"]*$)', line)
    return [re.sub(r'^"([^"]*)"$', r"\1", cell.strip()) for cell in cells]


def read_workbook(path: Path) -> Iterator[Record]:
    """Read the one visible sheet of an xlsx file that has a golden set's header."""
    tables = {}
    for sheet in _open_workbook(path).worksheets:
        if sheet.sheet_state == "visible" and (rows := _sheet_rows(sheet, path)):
            tables[sheet.title] = rows
    if not tables:
        raise InputError(f"{path}: no sheet has a header row with {EXPECTED_COLUMNS}.")
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(map(repr, tables))} all hold questions; "
            "keep one, or hide the others."
        )
    ((title, rows),) = tables.items()
    return _records(rows, f"{path}, sheet {title!r}")


def _open_workbook(path: Path) -> Any:
    import openpyxl  # Slow to import, and most sets are not workbooks.

    data = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(data) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= _MAX_UNPACKED_BYTES:
            return openpyxl.load_workbook(data, data_only=True)
    except Exception as error:  # openpyxl lets the errors of its zip and XML parsers through.
        raise InputError(f"{path} is not a readable xlsx workbook: {error}.") from error
    raise InputError(f"{path} unpacks to more than the limit of {_MAX_UNPACKED_BYTES >> 20} MB.")


def _sheet_rows(sheet: Any, path: Path) -> list[Row]:
    """The rows from the header down, or none if the sheet has no header."""
    top = islice(sheet.iter_rows(max_col=min(sheet.max_column, 200)), _HEADER_WITHIN_ROWS)
    header = next((row for row in top if is_header(str(cell.value) for cell in row)), None)
    if header is None:
        return []
    width = max(cell.column for cell in header if cell.value is not None)
    if sheet.max_row * width > _MAX_CELLS:
        raise InputError(f"{path}: the sheet {sheet.title!r} has over {_MAX_CELLS:,} cells.")
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }
    return [
        (row[0].row, [_shown(merged.get((cell.row, cell.column), cell)) for cell in row])
        for row in sheet.iter_rows(min_row=header[0].row, max_col=width)
    ]


def _shown(cell: Any) -> Any:
    """A cell as the spreadsheet shows it: 7 in the format ``000`` is the id ``007``."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else value
    if abs(value) >= 1e15:
        return f"{value:.14E}"  # Past 15 digits a spreadsheet has already lost the id.
    if value != int(value):
        return str(value)
    digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 1
    return str(int(value)).zfill(digits)


def _records(rows: list[Row], origin: str) -> Iterator[Record]:
    header = [str(cell).strip() for cell in rows[0][1]]
    for number, cells in rows[1:]:
        texts = [str(cell).strip() for cell in cells]
        fields = [
            (name, cell)
            for name, cell in zip(header, cells, strict=False)
            if role_of(name) and not is_blank(str(cell))
        ]
        if not fields or texts[: len(header)] == header:
            continue
        place = f"{origin}, row {number}"
        with located(place):
            record = Record(place, [(name, _value(name, cell)) for name, cell in fields])
        yield record


def _value(column: str, cell: Any) -> str | list[str]:
    role = role_of(column) or ""
    if role not in LABEL_ROLES:
        return str(cell).strip()
    if not isinstance(cell, str):
        raise InputError(f"the spreadsheet turned {column!r} into {cell}; format it as text")
    return split_labels(cell.strip(), role)
