"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec.data.reading.files import MAX_LINE, peek, text_blocks
from pyg_rec.data.reading.header import find_table, named_row
from pyg_rec.data.reading.table import HEAD_ROWS, MAX_COLUMNS, Request, Table, check_rows
from pyg_rec.ops.memory import require_memory

_SEPARATORS = ("\t", "::", ";", ",", "|")  # A tie goes to the one less often found inside cells.
_UNIT_SEPARATOR = "\x1f"  # Stands in for a longer separator, as the parsers take one character.
_MOVIELENS_FILES = re.compile(r"u\.data|u[1-5ab]\.(base|test)|.*\.(train|test)\.rating")
_SPARE_CELLS = 2  # Past the last column, where a row with too many cells shows.
_PARSE_BYTES = 16  # For each character of a block.


class _QuoteError(ValueError):
    pass


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quotes: str = "doubled"  # or "escaped" by a backslash, "loose" with text after them, or "bare"

    @property
    def options(self) -> dict:
        """For pandas and for the module ``csv`` alike."""
        delimiter = self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR
        quoting = csv.QUOTE_NONE if self.quotes == "bare" else csv.QUOTE_MINIMAL
        return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": True}

    def blocks(self, name: str, lines: Iterable[str], strict: bool = True) -> Iterator[str]:
        """Whole rows. After a stray quote pandas would swallow rows, with no error."""
        end = rf"\x{ord(self.options['delimiter']):02x}\n"
        tail = rf'|"([^"\n]|"")*"[^"{end}][^{end}]*' * (self.quotes == "loose")
        cell = rf' *("([^"]|"")*"{tail}|[^" {end}][^{end}]*|)'
        rows, rest, count = rf"^(({cell}[{end}])*{cell}\n)?", "", 0
        for text in lines:
            if self.quotes == "escaped":
                text = re.sub(r'\\([\\"])', lambda match: match[1].replace('"', '""'), text)
            text, rest = rest + text.replace(self.separator, self.options["delimiter"]), ""
            if strict and self.quotes != "bare" and '"' in text:
                rest = pc.replace_substring_regex(text, rows, "", max_replacements=1).as_py()
            yield (text := text[: len(text) - len(rest)])
            count += text.count("\n")
            if len(rest) > MAX_LINE:
                break
        if rest:
            raise _QuoteError(
                f"row {count + 1} of {name} has a stray quote; close it, and double any quote "
                "inside a quoted value"
            )

    def rows(self, blocks: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader((line for text in blocks for line in io.StringIO(text)), **self.options)

    def sample(self, head: str) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # A cell that is too long for a header.
            rows.extend(islice(self.rows(self.blocks("", [head], strict=False)), HEAD_ROWS))
        if self.separator == " ":  # Edge lists open with comments, whose words are not cells.
            for row in rows:
                if row[:1] in (["#"], ["%"]):
                    is_header = named_row([row], Request({"user": None, "item": None})) == 0
                    row[:] = row[1:] if is_header else []
                elif row:
                    break
        return rows


def open_delimited(path: Path, request: Request) -> Table:
    head = next(text_blocks(path, request.encoding, 2**18), "")
    dialect = _fitting_quotes(path, head, request)
    rows = dialect.sample(head)
    if any(len(row) > MAX_COLUMNS for row in rows):
        raise ValueError(
            f"{path.name} is past the limit of {MAX_COLUMNS:,} columns; write one interaction a row"
        )
    table, skip = find_table(path.name, rows, request)
    names, data = table.names, rows[skip:]
    if names and _has_row_names(head, data, len(names)):
        table = replace(table, names=["", *names], width=table.width + 1)
    movielens = dialect.separator == "::" or _MOVIELENS_FILES.fullmatch(peek(path)[0])
    if names is None and table.width == 4 and movielens:
        table = replace(table, names=["user", "item", "rating", "timestamp"])

    def blocks() -> Iterator[str]:
        above = skip + sum(cell.count("\n") for row in rows[:skip] for cell in row)
        for text in dialect.blocks(path.name, text_blocks(path, request.encoding)):
            *skipped, text = text.split("\n", above)
            above -= len(skipped)
            yield text

    return replace(
        table,
        load=lambda positions: _load(table, blocks(), dialect, positions),
        rows=lambda: dialect.rows(blocks()),
        separator=dialect.separator,
        arguments=("separator", "header"),
    )


def _load(
    table: Table, blocks: Iterable[str], dialect: _Dialect, positions: list[int]
) -> list[pa.ChunkedArray]:
    spare = list(range(table.width, table.width + _SPARE_CELLS))
    header = dialect.options["delimiter"].join(f"c{at}" for at in range(spare[-1] + 1))
    chunks: dict[int, list[pa.Array]] = {at: [] for at in positions}
    count = 0
    for text in blocks:
        if len(text) > MAX_LINE:  # Asking takes longer than reading a small file.
            require_memory(_PARSE_BYTES * len(text), f"reading {table.name}", "read a part of it")
        frame = pd.read_csv(
            io.BytesIO(f"{header}\n{text}".encode()),
            usecols=[*chunks, *spare],
            dtype=pd.ArrowDtype(pa.string()),
            index_col=False,
            na_filter=False,
            skip_blank_lines=False,
            low_memory=False,
            **dialect.options,
        )
        for at in spare:
            cells = frame[f"c{at}"]
            if len(extra := cells[cells != ""].str.strip().loc[lambda cells: cells != ""]):
                raise ValueError(
                    f"{table.locate(count + extra.index[0])} of {table.name} has at least {at + 1} "
                    f"cells, not {table.width}; name every column, even one of row numbers, put "
                    f"quotes around a value that holds {dialect.separator!r}, or pass separator=. "
                    "If each row is a list of items, pass layout='baskets'"
                )
        for at, column in chunks.items():
            column += pa.chunked_array(pa.table(frame[[f"c{at}"]])[0]).chunks
        count += len(frame)
    return [pa.chunked_array(chunks[at], pa.string()) for at in positions]


def _fitting_quotes(path: Path, head: str, request: Request) -> _Dialect:
    """One way of quoting for the whole file, so that an id is spelled alike in every row."""
    lines, has_quotes = -1, False
    for text in text_blocks(path, request.encoding):  # Far cheaper than parsing.
        lines, has_quotes = lines + text.count("\n"), has_quotes or '"' in text
        check_rows(path.name, lines)
    usual = _Dialect(request.separator or _find_separator(head, request))
    for quotes in ("doubled", "escaped") * has_quotes:
        with suppress(_QuoteError):
            dialect = replace(usual, quotes=quotes)
            sum(map(len, dialect.blocks(path.name, text_blocks(path, request.encoding))))
            return dialect
    # Files with these separators, and lists, are often written with no quoting at all.
    is_bare = usual.separator in ("\t", "::", _UNIT_SEPARATOR) and re.search(r'(?m)^[^"\n]+$', head)
    return replace(usual, quotes="bare" if is_bare else "loose")


def _find_separator(head: str, request: Request) -> str:
    """The one that gives a header with the id columns, or else the most rows of one width."""
    if re.match(r'"[^"\n]+" "', head):  # As R writes. Any commas are inside the quotes.
        return " "
    agreeing = {}
    for separator in _SEPARATORS:
        rows = _Dialect(separator).sample(head)
        if (at := named_row(rows, request)) is not None and len(rows[at]) > 1:
            return separator
        widths = Counter(request.layout == "baskets" or len(row) for row in rows if row[1:])
        agreeing[separator] = max(widths.values(), default=0)
    best = max(agreeing, key=agreeing.__getitem__)
    num_rows = sum(map(any, rows))
    if len(request.id_roles) == 1:  # a list, whose ids may hold commas
        return best if agreeing[best] == num_rows > 1 else _UNIT_SEPARATOR
    return best if agreeing[best] >= min(num_rows, 1 if request.layout == "baskets" else 2) else " "


def _has_row_names(head: str, rows: list[list[str]], num_names: int) -> bool:
    """R's ``write.table`` opens each row with its number in quotes, which the header leaves out."""
    return (
        all(len(row) == num_names + 1 and row[0].isdecimal() for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
        and f'\n"{rows[0][0]}"' in head
    )
