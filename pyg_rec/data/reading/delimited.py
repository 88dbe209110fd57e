"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pyg_rec.data.reading.header import HEAD_ROWS, find_start, named_row
from pyg_rec.data.reading.table import Request, Table, check_rows, shorten
from pyg_rec.data.reading.text import check_length, inner_name, open_text, read_block

_SEPARATORS = ("\t", "::", ";", ",", "|")  # a tie goes to the one less often found inside cells
_UNIT_SEPARATOR = "\x1f"  # stands in for a longer separator, as the parsers take one character
_MOVIELENS_FILES = re.compile(r"u\.data|u[1-5ab]\.(base|test)|.*\.(train|test)\.rating")
_MOVIELENS_COLUMNS = ["user", "item", "rating", "timestamp"]


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    def translate(self, text: str) -> str:
        return text.replace(self.separator, self.delimiter)

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return csv.reader(
            map(self.translate, lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )

    def sample(self, head: str) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # the full read reports it, with its row
            rows.extend(islice(self.reader(io.StringIO(head), strict=False), HEAD_ROWS))
        return rows


def open_delimited(path: Path, request: Request) -> Table:
    with open_text(path, request.encoding) as text:
        head = read_block(path.name, text, 2**18)
    check_length(path, request.encoding, head)
    dialect = _find_dialect(head, request)
    start = find_start(path.name, dialect.sample(head), request)
    names, width = start.names, len(start.names or start.first_row)
    if width < len(request.id_roles):
        raise ValueError(
            f"{path.name} has one column, starting {shorten((names or start.first_row)[0])}; "
            "it needs a user and an item on each row, or separator= if it has them"
        )
    movielens = dialect.separator == "::" or _MOVIELENS_FILES.fullmatch(inner_name(path))
    if names is None and width == 4 and movielens:
        names = _MOVIELENS_COLUMNS
    return Table(
        path.name,
        names,
        partial(_load, path, request.encoding, dialect, start.data_row, width),
        first_row=start.first_row,
        first_number=start.data_row + 1,
        title_rows=start.title_rows,
        hand_typed=True,
        separator=dialect.separator,
    )


def _find_dialect(head: str, request: Request) -> _Dialect:
    dialect = _Dialect(request.separator or _find_separator(head, request))
    if dialect.separator in ("\t", "::"):  # these are often written with no quoting at all
        try:
            list(islice(dialect.reader(io.StringIO(head)), head.count("\n") // 2 + HEAD_ROWS))
        except csv.Error:
            return replace(dialect, quoted=False)
    return dialect


def _find_separator(head: str, request: Request) -> str:
    """The one that gives a header with the id columns, or else the most rows of one width."""
    agreeing = {}
    for separator in _SEPARATORS:
        rows = _Dialect(separator).sample(head)
        if (at := named_row(rows, request)) is not None and len(rows[at]) > 1:
            return separator
        agreeing[separator] = max(Counter(len(r) for r in rows if r[1:]).values(), default=0)
    best = max(agreeing, key=agreeing.__getitem__)
    num_rows = sum(map(any, rows))
    if len(request.id_roles) == 1:  # a list, whose ids may hold commas
        return best if agreeing[best] == num_rows > 1 else _UNIT_SEPARATOR
    return best if agreeing[best] >= min(num_rows, 2) else " "


def _load(
    path: Path, encoding: str, dialect: _Dialect, skip: int, width: int, positions: list[int]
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
    block: str, dialect: _Dialect, width: int, positions: list[int]
) -> list[pa.ChunkedArray] | None:
    """Arrow's parse, if every line is one whole row."""
    if '"' in block and f'{dialect.separator} "' in block:  # Arrow would keep these quotes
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
                quote_char=dialect.quoted and '"',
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


def _parse_irregular(
    name: str, number: int, block: str, rest: IO[str], dialect: _Dialect, width: int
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
                    f"{shorten(row, 200)}; put quotes around a value that holds "
                    f"{dialect.separator!r}, or pass separator="
                )
            rows.append(row + [""] * (width - len(row)))
    except csv.Error as error:
        raise ValueError(
            f"row {number + len(rows)} of {name} has a stray quote or an overlong cell "
            f"({error}); close the quote, and double any quote inside a quoted value"
        ) from None
    return rows
