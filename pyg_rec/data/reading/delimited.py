"""CSV and its relatives, parsed by pandas a block at a time."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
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
_HEAD = 2**18
_SPARE_CELLS = 2  # Past the last column, where a row with too many cells shows.
_PARSE_BYTES = 16  # For each character of a block.
_THREADS = 4  # One thread decodes the text, and cannot feed more.


class _QuoteError(ValueError):
    pass


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quotes: str = "doubled"  # or "escaped" by a backslash, "loose" with text after them, or "bare"

    @property
    def options(self) -> dict[str, Any]:
        """For pandas and for the module ``csv`` alike."""
        delimiter = self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR
        quoting = csv.QUOTE_NONE if self.quotes == "bare" else csv.QUOTE_MINIMAL
        return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": True}

    def whole_rows(self, name: str, blocks: Iterable[str]) -> Iterator[str]:
        """The blocks, cut between rows. After a stray quote pandas would swallow rows unseen."""
        end = rf"\x{ord(self.options['delimiter']):02x}\n"
        tail = rf'|"([^"\n]|"")*"[^"{end}][^{end}]*' * (self.quotes == "loose")
        cell = rf' *("([^"]|"")*"{tail}|[^" {end}][^{end}]*|)'
        rows, rest, count = rf"^(({cell}[{end}])*{cell}\n)?", "", 0
        for text in blocks:
            if self.quotes == "escaped":
                text = re.sub(r'\\([\\"])', lambda match: match[1].replace('"', '""'), text)
            text, rest = rest + text.replace(self.separator, self.options["delimiter"]), ""
            if self.quotes != "bare" and '"' in text:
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

    def cells(self, blocks: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader((line for text in blocks for line in io.StringIO(text)), **self.options)

    def sample(self, blocks: Iterable[str]) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # A cell that is too long for a header.
            rows.extend(islice(self.cells(blocks), HEAD_ROWS))
        if self.separator == " ":  # Edge lists open with comments, whose words are not cells.
            for row in rows:
                if row[:1] in (["#"], ["%"]):
                    is_header = named_row([row], Request({"user": None, "item": None})) == 0
                    row[:] = row[1:] if is_header else []
                elif row:
                    break
        return rows


def open_delimited(path: Path, request: Request) -> Table:
    head = next(text_blocks(path, request.encoding, _HEAD), "")
    separator = request.separator or _find_separator(head, request)
    # Files with these separators, and lists, are often written with no quoting at all.
    is_bare = separator in ("\t", "::", _UNIT_SEPARATOR) and re.search(r'(?m)^[^"\n]+$', head)

    def read(parse: Callable[[_Dialect, Iterator[str]], Any], skip: int, size: int = 0) -> Any:
        """One way of quoting holds for the whole file, so that an id is spelled alike in it."""
        for quotes in ("doubled", "escaped", last := "bare" if is_bare else "loose"):
            dialect = _Dialect(separator, quotes)
            blocks = dialect.whole_rows(path.name, text_blocks(path, request.encoding, size))
            with suppress(() if quotes == last else _QuoteError):
                return parse(dialect, _below(skip, blocks))

    rows = read(_Dialect.sample, 0, _HEAD)
    if any(len(row) > MAX_COLUMNS for row in rows):
        raise ValueError(
            f"{path.name} is past the limit of {MAX_COLUMNS:,} columns; write one interaction a row"
        )
    table, skip = find_table(path.name, rows, request)
    if table.names and _has_row_names(head, rows[skip:], table.width):
        table = replace(table, names=["", *table.names], width=table.width + 1)
    is_movielens = separator == "::" or _MOVIELENS_FILES.fullmatch(peek(path)[0])
    if table.names is None and table.width == 4 and is_movielens:
        table = replace(table, names=["user", "item", "rating", "timestamp"])
    skip += sum(cell.count("\n") for row in rows[:skip] for cell in row)
    return replace(
        table,
        load=lambda positions: read(lambda *text: _load(table, positions, *text), skip),
        rows=lambda: read(lambda dialect, blocks: dialect.cells([*blocks]), skip),
        separator=separator,
        arguments=("separator", "header"),
    )


def _below(lines: int, blocks: Iterable[str]) -> Iterator[str]:
    for text in blocks:
        *skipped, text = text.split("\n", lines)
        lines -= len(skipped)
        yield text


def _load(
    table: Table, positions: list[int], dialect: _Dialect, blocks: Iterable[str]
) -> list[pa.ChunkedArray]:
    names = [f"c{at}" for at in range(table.width + _SPARE_CELLS)]
    header, spare = dialect.options["delimiter"].join(names), names[table.width :]
    types = {names[at]: pd.ArrowDtype(pa.string()) for at in positions} | dict.fromkeys(spare, "S1")
    options = {"usecols": [*types], "dtype": types, "na_filter": False, "index_col": False}
    options |= {"skip_blank_lines": False, "low_memory": False, **dialect.options}

    def parse(text: str) -> pd.DataFrame:
        return pd.read_csv(io.BytesIO(f"{header}\n{text}".encode()), **options)

    parts, count = [], 0
    for frame in _in_threads(parse, blocks):
        for cells, name in enumerate(spare, table.width + 1):
            if len(extra := np.flatnonzero(frame[name].to_numpy("S1").view(np.uint8) > ord(" "))):
                raise ValueError(
                    f"{table.locate(count + extra[0])} of {table.name} has at least {cells} cells, "
                    f"not {table.width}; name every column, even one of row numbers, put quotes "
                    f"around a value that holds {dialect.separator!r}, or pass separator=. If each "
                    "row is a list of items, pass layout='baskets'"
                )
        # Copied, since Arrow never returns memory to the system for a thread that has ended.
        parts.append([pa.concat_arrays([pa.array(frame[names[at]])]) for at in positions])
        check_rows(table.name, count := count + len(frame))
    return [pa.chunked_array(column) for column in zip(*parts, strict=True)]


def _in_threads(parse: Callable[[str], Any], blocks: Iterable[str]) -> Iterator[Any]:
    """As ``Executor.map``, which would hold all of the text at once."""
    with ThreadPoolExecutor(threads := min(pa.cpu_count(), _THREADS)) as pool:
        waiting: deque[Any] = deque()
        for text in blocks:
            waiting.append(pool.submit(parse, text))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _find_separator(head: str, request: Request) -> str:
    """The one that gives a header with the id columns, or else the most rows of one width."""
    if re.match(r'"[^"\n]+" "', head):  # As R writes. Any commas are inside the quotes.
        return " "
    agreeing = {}
    for separator in _SEPARATORS:
        dialect = _Dialect(separator)
        rows = dialect.sample([head.replace(separator, dialect.options["delimiter"])])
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
