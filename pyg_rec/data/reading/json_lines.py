"""JSON objects, one a line or in one array."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from pyg_rec.data.reading.cells import joined
from pyg_rec.data.reading.files import text_blocks
from pyg_rec.data.reading.table import (
    HEAD_ROWS,
    NoRowsError,
    Request,
    Table,
    check_rows,
    rows_from,
    shorten,
)

MAX_ARRAY = 2**30
_BATCH = 10_000
# Numbers stay text: a float would round long ids, and a key may hold both 7 and "7b".
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode


def open_json(path: Path, request: Request) -> Table:
    blocks = text_blocks(path, request.encoding, max_line=MAX_ARRAY)
    head, lines, array = next(blocks, ""), -1, []
    for text in chain([head], blocks):
        check_rows(path.name, lines := lines + text.count("\n"))
        array += [text] * head.lstrip().startswith("[")
        if sum(map(len, array)) > MAX_ARRAY:
            raise ValueError(f"{path.name} is past the 1 GiB limit of a JSON array; use JSON lines")
    listed = _parse(path.name, "".join(array), 1) if array else None

    def records() -> Iterator[dict[str, Any]]:
        lines = (
            line for text in text_blocks(path, request.encoding) for line in text[:-1].split("\n")
        )
        parsed = (_parse(path.name, line.strip() or "{}", n) for n, line in enumerate(lines, 1))
        for number, record in enumerate(parsed if listed is None else listed, 1):
            if not isinstance(record, dict):
                raise ValueError(f"row {number} of {path.name} is not an object: {shorten(record)}")
            yield record

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        keys, remaining, batches = [names[at] for at in positions], records(), []
        while batch := list(islice(remaining, _BATCH)):
            if request.id_names:
                batch = [{key: _flat(value) for key, value in row.items()} for row in batch]
            batches.append(
                [_cells(path.name, key, [row.get(key) for row in batch]) for key in keys]
            )
        return [joined(path.name, column) for column in zip(*batches, strict=True)]

    first = list(islice(records(), _BATCH))
    if not (names := list({key: None for record in first for key in record})):
        raise NoRowsError(f"{path.name} is empty")
    rows = [[str(row.get(key) or "") for key in names] for row in first[:HEAD_ROWS]]
    return Table(path.name, names, len(names), load, rows_from(1), rows)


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


def _flat(value: Any) -> Any:
    """A catalogue has flags and nested objects, which are read as their text."""
    parts = value[:1] if isinstance(value, list) else [value]
    is_plain = not any(isinstance(part, bool | dict | list) for part in parts)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _cells(name: str, key: str, values: list[Any]) -> pa.ChunkedArray:
    with suppress(pa.ArrowException, UnicodeEncodeError):
        return pa.chunked_array([values], pa.string())
    lists = [value if isinstance(value, list) else [value] for value in values]
    try:
        return pa.chunked_array([lists], pa.list_(pa.string()))
    except UnicodeEncodeError as error:
        problem = f"{shorten(error.object)}, which is not valid Unicode text"
    except pa.ArrowException:
        value = next(cell for cells in lists for cell in cells if not isinstance(cell, str | None))
        problem = f"{shorten(value)}, which is neither a number nor text"
        problem += "; flatten nested objects first, as pandas.json_normalize does" * (
            value is not bool(value)
        )
    raise ValueError(f"{key!r} in {name} holds {problem}")
