"""CSV and its relatives."""

import csv
import io
import re
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pyg_rec.data.reading.cells import matching
from pyg_rec.data.reading.dialect import Dialect, find_dialect
from pyg_rec.data.reading.header import find_start
from pyg_rec.data.reading.table import MAX_COLUMNS, Request, Table, check_rows, shorten
from pyg_rec.data.reading.text import check_length, inner_name, open_text, read_block

_MOVIELENS_FILES = re.compile(r"u\.data|u[1-5ab]\.(base|test)|.*\.(train|test)\.rating")
_MOVIELENS_COLUMNS = ["user", "item", "rating", "timestamp"]


class _QuoteError(ValueError):
    pass


def open_delimited(path: Path, request: Request) -> Table:
    with open_text(path, request.encoding) as text:
        head = read_block(path.name, text, 2**18)
    check_length(path, request.encoding, head)
    dialect = find_dialect(head, request)
    rows = dialect.sample(head)
    if any(len(row) > MAX_COLUMNS for row in rows):
        raise ValueError(
            f"{path.name} is past the limit of {MAX_COLUMNS:,} columns; write one interaction a row"
        )
    start = find_start(path.name, rows, request)
    names, first_row, num_ids = start.names, start.first_row, len(request.id_roles)
    if names and _has_row_names(head, rows[start.data_row :], len(names)):
        names = ["", *names]
    width = len(names or first_row)
    if width < num_ids:
        raise ValueError(
            f"{path.name} has one column, starting {shorten((names or first_row)[0])}; "
            "it needs a user and an item on each row, or separator= if it has them"
        )
    if not any("".join(row[num_ids:]).strip() for row in rows[start.data_row :]):
        first_row = first_row[:num_ids]  # A separator at the end of each line makes no column.
    movielens = dialect.separator == "::" or _MOVIELENS_FILES.fullmatch(inner_name(path))
    if names is None and width == 4 and movielens:
        names = _MOVIELENS_COLUMNS

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        read = partial(_load, path, request.encoding, start.data_row, width, positions)
        try:
            return read(dialect)
        except _QuoteError as error:
            for rival in dialect.rivals(head):  # From the top, so that all ids are spelled alike.
                with suppress(ValueError):
                    return read(rival)
            raise ValueError(*error.args) from None

    return Table(
        path.name,
        names,
        load,
        first_row=first_row,
        first_number=start.data_row + 1,
        title_rows=start.title_rows,
        hand_typed=True,
        separator=dialect.separator,
    )


def _has_row_names(head: str, rows: list[list[str]], num_names: int) -> bool:
    """R's ``write.table`` opens each row with its number in quotes, which the header leaves out."""
    return (
        all(len(row) == num_names + 1 and row[0].isdecimal() for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and f'\n"{rows[0][0]}"' in head
    )


def _load(
    path: Path, encoding: str, skip: int, width: int, positions: list[int], dialect: Dialect
) -> list[pa.ChunkedArray]:
    parts, number = [], skip + 1
    with open_text(path, encoding) as text:
        list(islice(dialect.reader(text, strict=False), skip))
        while block := read_block(path.name, text):
            columns = _parse_regular(block, dialect, width, positions)
            if columns is None:
                rows = _parse_irregular(path.name, number, block, text, dialect, width)
                columns = [pa.chunked_array([[row[at] for row in rows]]) for at in positions]
            parts.append(columns)
            number += len(columns[0])
            check_rows(path.name, number - skip - 1)
    return [
        pa.chunked_array([chunk for part in parts for chunk in part[at].chunks], pa.string())
        for at in range(len(positions))
    ]


def _parse_regular(
    block: str, dialect: Dialect, width: int, positions: list[int]
) -> list[pa.ChunkedArray] | None:
    """Arrow's parse, if every line is one whole row."""
    if dialect.quotes != "bare" and '"' in block and not _suits_arrow(block, dialect):
        return None
    data = (dialect.translate(block) + "\n").encode()  # an open quote swallows the extra row
    names = [str(at) for at in range(width)]
    wanted = [names[at] for at in positions]
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quotes != "bare" and '"',
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return parsed[:-1].columns if len(parsed) == lines else None


def _suits_arrow(block: str, dialect: Dialect) -> bool:
    """Arrow keeps quotes that follow a space, and never objects to text after a closing quote."""
    if f'{dialect.separator} "' in block:
        return False
    if not (dialect.may_be_bare or '\\"' in block):
        return True
    end = rf"\x{ord(dialect.delimiter):02x}\n"
    cell = rf'"([^"]|"")*"|[^"{end}][^{end}]*|'
    return matching(pa.array([dialect.translate(block)]), rf"^(({cell})[{end}])*$")[0]


def _parse_irregular(
    name: str, number: int, block: str, rest: IO[str], dialect: Dialect, width: int
) -> list[list[str]]:
    """Rows that are short or span lines; the last may run on into ``rest``."""
    reader, lines = dialect.reader(chain(io.StringIO(block), rest)), block.count("\n")
    rows: list[list[str]] = []
    try:
        while reader.line_num < lines:
            row = next(reader)
            if len(row) > width and "".join(row[width:]).strip():
                raise ValueError(
                    f"row {number + len(rows)} of {name} has {len(row)} cells, not {width}: "
                    f"{shorten(row, 200)}; name every column, even one of row numbers, put quotes "
                    f"around a value that holds {dialect.separator!r}, or pass separator="
                )
            rows.append(row + [""] * (width - len(row)))
    except csv.Error as error:
        raise _QuoteError(
            f"row {number + len(rows)} of {name} has a stray quote or an overlong cell "
            f"({error}); close the quote, and double any quote inside a quoted value"
        ) from None
    return rows
