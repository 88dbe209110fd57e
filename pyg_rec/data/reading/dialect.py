"""How a delimited file parts and quotes its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from pyg_rec.data.reading.header import HEAD_ROWS, named_row
from pyg_rec.data.reading.table import MAX_COLUMNS, Request

_SEPARATORS = ("\t", "::", ";", ",", "|")  # A tie goes to the one less often found inside cells.
_UNIT_SEPARATOR = "\x1f"  # Stands in for a longer separator, as the parsers take one character.
_PAIRS = Request({"user": None, "item": None})
_ESCAPE = re.compile(r'\\([\\"])')


@dataclass(frozen=True)
class Dialect:
    """``quotes`` says how a quote inside a cell is written."""

    separator: str
    quotes: Literal["doubled", "escaped", "bare"] = "doubled"

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    @property
    def may_be_bare(self) -> bool:
        """Files with these separators, and lists, are often written with no quoting at all."""
        return self.separator in ("\t", "::", _UNIT_SEPARATOR)

    def translate(self, text: str) -> str:
        """``text`` as the parsers take it."""
        if self.quotes == "escaped":
            text = _ESCAPE.sub(lambda match: match[1].replace('"', '""'), text)
        return text.replace(self.separator, self.delimiter)

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return csv.reader(
            map(self.translate, lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quotes == "bare" else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=strict,
        )

    def sample(self, head: str) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # The full read reports it, with its row.
            reader = self.reader(io.StringIO(head), strict=False)
            rows.extend(row[: MAX_COLUMNS + 1] for row in islice(reader, HEAD_ROWS))
        if self.separator == " ":  # Edge lists open with comments, whose words are not cells.
            for row in rows:
                if row[:1] in (["#"], ["%"]):
                    row[:] = row[1:] if named_row([row], _PAIRS) == 0 else []
                elif row:
                    break
        return rows

    def rivals(self, head: str) -> Iterator["Dialect"]:
        """What else a file may be, if its quotes do not fit this dialect."""
        if self.quotes == "doubled":
            yield Dialect(self.separator, "escaped")
        if self.may_be_bare and not all('"' in line for line in head.splitlines() if line):
            yield Dialect(self.separator, "bare")


def find_dialect(head: str, request: Request) -> Dialect:
    usual = Dialect(request.separator or _find_separator(head, request))
    num_rows = head.count("\n") // 2 + HEAD_ROWS  # The head may end inside a cell.
    for dialect in (usual, *usual.rivals(head)):
        with suppress(csv.Error):
            list(islice(dialect.reader(io.StringIO(head)), num_rows))
            return dialect
    return usual


def _find_separator(head: str, request: Request) -> str:
    """The one that gives a header with the id columns, or else the most rows of one width."""
    if re.match(r'"[^"\n]+" "', head):  # As R writes. Any commas are inside the quotes.
        return " "
    agreeing = {}
    for separator in _SEPARATORS:
        rows = Dialect(separator).sample(head)
        if (at := named_row(rows, request)) is not None and len(rows[at]) > 1:
            return separator
        agreeing[separator] = max(Counter(len(r) for r in rows if r[1:]).values(), default=0)
    best = max(agreeing, key=agreeing.__getitem__)
    num_rows = sum(map(any, rows))
    if len(request.id_roles) == 1:  # a list, whose ids may hold commas
        return best if agreeing[best] == num_rows > 1 else _UNIT_SEPARATOR
    return best if agreeing[best] >= min(num_rows, 2) else " "
