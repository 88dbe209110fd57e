"""CSV and its relatives, which Arrow parses a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyg_rec._wording import argument
from pyg_rec.data.reading.files import MAX_LINE, peek, text_blocks
from pyg_rec.data.reading.header import find_table, named_row
from pyg_rec.data.reading.table import (
    HEAD_ROWS,
    MAX_COLUMNS,
    PAIRS,
    Request,
    Table,
    check_rows,
    shorten,
)

_SEPARATORS = ("\t", "::", ";", ",", "|")  # A tie goes to the one less often found inside cells.
_UNIT_SEPARATOR = "\x1f"  # Stands in for a longer separator, as the parsers take one character.
_MOVIELENS_FILES = re.compile(r"u\.data|u[1-5ab]\.(base|test)|.*\.(train|test)\.rating")
_HEAD = 2**18


class _MisfitError(ValueError):
    """The text does not fit the dialect."""


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quotes: str = "doubled"  # or "escaped" by a backslash, "loose" with text after them, or "bare"

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    def plain_rows(self, name: str, blocks: Iterable[str], skip: int) -> Iterator[str]:
        """Blocks of whole rows in standard CSV, below the first ``skip`` lines."""
        end, rest, count = rf"\x{ord(self.delimiter):02x}\n", "", 0
        tail = rf'|"(?:[^"\n]|"")*"[^"{end}][^{end}]*' * (self.quotes == "loose")
        cell = rf'(?:"(?:[^"]|"")*"{tail}|[^" {end}][^{end}]*|)'
        tight = rf'(?:{cell}| +(?:[^" {end}][^{end}]*)?)'  # Arrow keeps a quote after a space.
        for text in blocks:
            if self.quotes == "escaped":
                text = re.sub(r'\\([\\"])', lambda match: match[1].replace('"', '""'), text)
            *skipped, text = text.replace(self.separator, self.delimiter).split("\n", skip)
            text, rest, skip, count = rest + text, "", skip - len(skipped), count + len(skipped)
            is_padded = self.delimiter == " " and ("  " in text or "\n " in text or text[:1] == " ")
            # After a stray quote, a parser swallows rows with no error.
            if self.quotes != "bare" and '"' in text and _after(tight, end, text):
                rest = _after(rf" *{cell}", end, text)
                text = text[: len(text) - len(rest)]
                is_padded = is_padded or bool(_after(tight, end, text))
            if is_padded:
                text = pc.replace_substring_regex(text, rf" *({cell}[{end}])", r"\1").as_py()
            yield text
            count += text.count("\n")
            if len(rest) > MAX_LINE:
                break
        if rest:
            raise _MisfitError(
                f"row {count + 1} of {name} has a stray quote; close it, and double any quote "
                "inside a quoted value"
            )

    def cells(self, blocks: Iterable[str]) -> Iterator[list[str]]:
        """Rows of any length."""
        lines = (line for text in blocks for line in io.StringIO(text))
        quoting: Any = csv.QUOTE_NONE if self.quotes == "bare" else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True)

    def sample(self, blocks: Iterable[str]) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # A cell that is too long for a header.
            rows.extend(islice(self.cells(blocks), HEAD_ROWS))
        if self.separator == " ":  # Edge lists open with comments, whose words are not cells.
            for row in rows:
                if row[:1] in (["#"], ["%"]):
                    row[:] = row[1:] if named_row([row], PAIRS) == 0 else []
                elif row:
                    break
        return rows


def _after(cell: str, end: str, text: str) -> str:
    """Return the text that follows the leading rows whose cells all match ``cell``."""
    return pc.replace_substring_regex(text, rf"^(?:(?:{cell}[{end}])*{cell}\n)?", "").as_py()


def open_delimited(path: Path, request: Request) -> Table:
    head = next(text_blocks(path, request.encoding, _HEAD), "")
    separator = request.separator or _find_separator(head, request)
    # Files with these separators, and lists, are often written with no quoting at all.
    is_bare = separator in ("\t", "::", _UNIT_SEPARATOR) and re.search(r'(?m)^[^"\n]+$', head)

    def read(parse: Callable[[_Dialect, Iterator[str]], Any], skip: int, size: int = 0) -> Any:
        """One way of quoting holds for the whole file, so that an id is spelled alike in it."""
        errors = []
        for quotes in ("doubled", "escaped", "bare" if is_bare else "loose"):
            dialect, blocks = _Dialect(separator, quotes), text_blocks(path, request.encoding, size)
            try:
                return parse(dialect, dialect.plain_rows(path.name, blocks, skip))
            except _MisfitError as error:
                errors.append(error)
        raise errors[0]

    rows = read(_Dialect.sample, 0, _HEAD)
    if any(len(row) > MAX_COLUMNS for row in rows):
        raise ValueError(
            f"{path.name} is past the limit of {MAX_COLUMNS:,} columns; write one interaction a row"
        )
    table, skip = find_table(path.name, rows, request)
    if table.names and _has_row_names(head, rows[skip:], table.width):
        table = replace(table, names=["", *table.names], width=table.width + 1)
    width = table.width if table.names else max(table.width, len(rows[skip]))
    is_movielens = separator == "::" or _MOVIELENS_FILES.fullmatch(peek(path)[0])
    if table.names is None and table.width == 4 and is_movielens and not request.id_names:
        table = replace(table, names=["user", "item", "rating", "timestamp"])
    skip += sum(cell.count("\n") for row in rows[:skip] for cell in row)
    advice = (
        f", or pass {argument('separator')}. If each row is a list of items, pass "
        f"{argument('layout', 'baskets')}"
    ) * (not request.id_names)
    return replace(
        table,
        load=lambda positions: read(partial(_load, table, width, positions, advice), skip),
        rows=lambda: read(lambda dialect, blocks: dialect.cells([*blocks]), skip),
        separator=separator,
        arguments=("separator", "header"),
    )


def _load(
    table: Table,
    width: int,
    positions: list[int],
    advice: str,
    dialect: _Dialect,
    blocks: Iterable[str],
) -> list[pa.ChunkedArray]:
    names, parts, count = [str(at) for at in range(width)], [], 0
    wanted, delimiter = [names[at] for at in positions], dialect.delimiter
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    def parse(text: str, is_ragged: bool = False) -> pa.Table:
        # Only on one thread can Arrow number the rows that have another length.
        threads = {"use_threads": False, "block_size": 4 * len(text)} if is_ragged else {}
        return pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, **threads),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=dialect.quotes != "bare" and '"',
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside if is_ragged else None,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
            ),
        )

    def fitted(row: Any) -> str:
        extra = row.actual_columns - width
        text, *cut = row.text.rsplit(delimiter, max(extra, 0))
        if any(cell.strip() not in ("", '""') for cell in cut):
            raise _MisfitError(
                f"{table.locate(count + row.number - 1)} of {table.name} has {width + extra} "
                f"cells, not {width}: {shorten(row.text, 200)}. Put quotes around any value that "
                f"contains {dialect.separator!r}, or make the header name every column, even one "
                f"of row numbers{advice}"
            )
        return f"{text}{delimiter * -extra}\n"

    for text in filter(None, blocks):
        try:
            parts.append(parse(text))
        except pa.ArrowInvalid:
            odd.clear()
            part = parse(text, True)
            part = pa.concat_tables([part, parse("".join(map(fitted, odd)) + "\n", True)[:-1]])
            is_odd = np.isin(np.arange(len(part)) + 1, [row.number for row in odd])
            parts.append(part.take(is_odd.argsort(kind="stable").argsort()))
        check_rows(table.name, count := count + len(parts[-1]))
    return pa.concat_tables(parts or [parse("\n")[:0]]).columns


def _find_separator(head: str, request: Request) -> str:
    """Choose the separator that reveals the id columns, or else the most rows of one width."""
    if re.match(r'"[^"\n]+" "', head):  # As R writes. Any commas are inside the quotes.
        return " "
    agreeing = {}
    for separator in _SEPARATORS:
        dialect = _Dialect(separator)
        rows = dialect.sample([head.replace(separator, dialect.delimiter)])
        if (at := named_row(rows, request)) is not None and len(rows[at]) > 1:
            return separator
        widths = Counter(request.layout == "baskets" or len(row) for row in rows if row[1:])
        agreeing[separator] = max(widths.values(), default=0)
    best = max(agreeing, key=agreeing.__getitem__)
    num_rows = sum(map(any, rows))
    if request.id_names:
        return best if agreeing[best] else _UNIT_SEPARATOR
    if request.is_id_list:  # Its ids may hold commas.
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
