"""JSON objects, one a line or in one array."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from pyg_rec.data.reading.table import Request, Table, check_rows, shorten
from pyg_rec.data.reading.text import check_length, open_text, read_block

MAX_ARRAY = 2**30
_BATCH = 10_000
# Numbers stay text: a float would round long ids, and a key may hold both 7 and "7b".
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode


def open_json(path: Path, request: Request) -> Table:
    with open_text(path, request.encoding) as text:
        head = text.read(2**16)
        array = head + text.read(MAX_ARRAY) if head.lstrip().startswith("[") else ""
    if len(array) > MAX_ARRAY:
        raise ValueError(f"{path.name} is past the 1 GiB limit of a JSON array; use JSON lines")
    check_length(path, request.encoding, head)
    listed = _parse(path.name, array, 1) if array else None

    def records() -> Iterator[dict[str, Any]]:
        for number, record in enumerate(listed or _lines(path, request.encoding), 1):
            if not isinstance(record, dict):
                raise ValueError(f"row {number} of {path.name} is not an object: {shorten(record)}")
            check_rows(path.name, number)
            yield record

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        keys, remaining = [names[at] for at in positions], records()
        chunks: list[list[pa.Array]] = [[] for _ in keys]
        while batch := list(islice(remaining, _BATCH)):
            for key, column in zip(keys, chunks, strict=True):
                column.append(_cells(path.name, key, [record.get(key) for record in batch]))
        return [pa.chunked_array(column) for column in chunks]

    names = list({key: None for record in islice(records(), _BATCH) for key in record})
    if listed == [] or not names:
        raise ValueError(f"{path.name} is empty")
    return Table(path.name, names, load, first_number=1)


def _lines(path: Path, encoding: str) -> Iterator[Any]:
    number = 0
    with open_text(path, encoding) as text:
        while block := read_block(path.name, text):
            for line in block[:-1].split("\n"):
                number += 1
                yield _parse(path.name, line, number) if line.strip() else {}


def _parse(name: str, text: str, first_line: int) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {first_line + error.lineno - 1} of {name} is not valid JSON ({error.msg} at "
            f"{shorten(text[error.pos : error.pos + 40])}); write one object on each line"
        ) from None
    except RecursionError:
        raise ValueError(f"line {first_line} of {name} is nested too deeply") from None


def _cells(name: str, key: str, values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{key!r} in {name} holds {shorten(error.object)}, which has half of a character"
        ) from None
    except pa.ArrowTypeError:
        value = next(value for value in values if not isinstance(value, str | None))
        raise ValueError(
            f"{key!r} in {name} holds {shorten(value)}; it must be one number or text, in "
            "one flat object for each interaction"
        ) from None
