"""Whatever is written comes back, and whatever is damaged gives the same graph or a clear error."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.data.reading import files

pytestmark = pytest.mark.filterwarnings("ignore:.* (is kept|may be misread)")

NAMES = ["user", "item", "time", "weight"]
OPTIONS = {"time": "time", "weight": "weight"}
IDS = st.sampled_from(["007", "7", "1e5", "12.0", "NA", "null", str(2**63)]) | st.text(
    'a7é,;|:\t"\n\\ ', min_size=1, max_size=4
).map("<{}>".format)
ROWS = st.lists(
    st.tuples(IDS, IDS, st.integers(10**9, 2 * 10**9), st.integers(1, 9999).map(lambda n: n / 4)),
    min_size=1,
    max_size=12,
)
SAMPLE = [(f"u{n % 7}", f"i{n % 5}", 10**9 + n, n / 4) for n in range(1, 31)]


def merged(rows):
    edges = {}
    for user, item, time, weight in rows:
        first, total = edges.get((user, item), (time, 0))
        edges[user, item] = min(first, time), total + weight
    return [(*pair, *values) for pair, values in edges.items()]


def as_csv(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows([NAMES, *rows])
    return file.getvalue().encode()


def as_json_lines(rows):
    return "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in rows).encode()


def as_frame_file(rows, method, **options):
    getattr(pd.DataFrame(rows, columns=NAMES), method)(file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("log.csv"), data)
    return file.getvalue()


WRITERS = {
    "log.csv": as_csv,
    "log.jsonl": as_json_lines,
    "log.parquet": lambda rows: as_frame_file(rows, "to_parquet"),
    "log.xlsx": lambda rows: as_frame_file(rows, "to_excel", index=False),
    "log.csv.gz": lambda rows: gzip.compress(as_csv(rows), mtime=0),
    "log.csv.bz2": lambda rows: bz2.compress(as_csv(rows)),
    "log.csv.xz": lambda rows: lzma.compress(as_csv(rows)),
    "log.zip": lambda rows: zipped(as_csv(rows)),
}
FILES = {name: write(SAMPLE) for name, write in WRITERS.items()}
WITHOUT_CHECKSUMS = ("log.csv", "log.jsonl", "log.parquet")


@pytest.fixture(scope="module")
def read(tmp_path_factory, edges):
    folder = tmp_path_factory.mktemp("logs")

    def read(name, data, **options):
        (folder / name).write_bytes(data)
        return edges(folder / name, **options)

    return read


def read_or_refuse(read, name, data, **options):
    """A refusal has to be one of ours, which name the file."""
    try:
        return read(name, data, **options)
    except ValueError as error:
        if name not in str(error):
            raise
    return None


@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["%s", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H.%M.%S", "%a %b %d %H:%M:%S UTC %Y"]),
    st.sampled_from(["", "\ufeff", "Sales\n\n"]),
    st.integers(1, 200),
)
def test_any_csv_dialect_round_trips_at_any_block_size(
    read, rows, separator, quoting, end, clock, above, block
):
    def spelled(time):
        return time if clock == "%s" else datetime.fromtimestamp(time, UTC).strftime(clock)

    cells = [(user, item, spelled(time), weight) for user, item, time, weight in rows]
    data = above.encode() + as_csv(cells, delimiter=separator, quoting=quoting, lineterminator=end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", block)
        assert read("log.csv", data, **OPTIONS, day_first=True, decimal=".") == merged(rows)


@given(ROWS, st.sampled_from(list(WRITERS)))
def test_every_file_format_round_trips(read, rows, name):
    assert read(name, WRITERS[name](rows), **OPTIONS) == merged(rows)


@given(st.sampled_from(list(FILES)), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_a_damaged_file_is_read_or_refused_by_name(read, name, where, junk, is_cut):
    data = FILES[name]
    at = int(where * len(data))
    damaged = data[:at] + junk + (b"" if is_cut else data[at + len(junk) :])
    found = read_or_refuse(read, name, damaged, **OPTIONS)
    assert found in (None, merged(SAMPLE)) or name in WITHOUT_CHECKSUMS


PIECES = [*',;\t |"\\\n\r\0#%[]{}:-', "user", "item", "Total", "1", "2.5", "31/01/2024", "\ufeff"]


@given(
    st.sampled_from(["log.csv", "log.json"]),
    st.lists(st.sampled_from(PIECES), max_size=40).map("".join),
    st.sampled_from([{}, {"user": 0, "item": 1}, {"user": 0, "item": 1, "time": 2, "weight": 2}]),
    st.sampled_from([None, True, False]),
)
def test_arbitrary_text_gives_nonblank_ids_or_an_error_that_names_the_file(
    read, name, content, columns, header
):
    found = read_or_refuse(read, name, content.encode(), header=header, **columns)
    assert found is None or all(user.strip() and item.strip() for user, item, *_ in found)
