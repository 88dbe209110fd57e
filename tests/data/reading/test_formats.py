import sys
from datetime import datetime
from uuid import UUID

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pyg_rec.data.reading import excel

FRAME = pd.DataFrame(
    {
        "userId": pd.array([2**53 + 1, None, 7], "Int64"),
        "sku": ["007", "x", "NA"],
        "at": pd.to_datetime(["1970-01-02", "1970-01-03", "1970-01-01"]),
    }
)
EDGES = [(2**53 + 1, "007", 86400), (7, "NA", 0)]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype(object),
        FRAME.astype("category"),
        FRAME.set_index("userId"),
        FRAME.assign(at=FRAME["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        FRAME.assign(at=FRAME["at"].dt.date),
        pa.table(FRAME),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).cast({"sku": pl.Categorical}),
    ],
)
def test_frames_keep_their_types(edges, frame):
    assert edges(frame, time="at") == EDGES


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_parquet_and_feather_files_are_read_and_truncated_ones_refused(
    tmp_path, write, edges, suffix
):
    path = tmp_path / f"log.{suffix}"
    getattr(FRAME, f"to_{suffix}")(path)
    assert edges(path, time="at") == EDGES
    with pytest.raises(ValueError, match="cannot read"):
        edges(write(path.read_bytes()[:-20], path.name))


def test_an_arrow_file_with_damaged_offsets_is_refused(tmp_path, write, edges):
    path = tmp_path / "log.feather"
    pd.DataFrame({"user": ["x" * 77, "y"], "item": 1}).to_feather(path, compression="uncompressed")
    damaged = path.read_bytes().replace((77).to_bytes(4, "little"), (2**30).to_bytes(4, "little"))
    with pytest.raises(ValueError, match="cannot read"):
        edges(write(damaged, path.name))


@pytest.mark.parametrize(
    ("users", "ids"),
    [
        ([17850.0, float("nan")], [17850]),
        ([7, "7b", None], ["7", "7b"]),
        ([b"007"], ["007"]),
        ([2**64, 1], [str(2**64), "1"]),
        ([UUID(int=1), None], [str(UUID(int=1))]),
    ],
)
def test_id_columns_of_any_dtype_become_integers_or_text(edges, users, ids):
    assert edges(pd.DataFrame({"user": users, "item": "a"})) == [(id_, "a") for id_ in ids]


def test_floats_that_lost_digits_are_refused(edges):
    with pytest.raises(ValueError, match="lost digits"):
        edges(pd.DataFrame({"user": [2.0**60], "item": "a"}))


def test_two_unnamed_columns_are_the_user_and_the_item(edges):
    assert edges(pd.DataFrame([(1, 2), (3, 4)])) == [(1, 2), (3, 4)]


def test_a_number_that_is_both_a_position_and_a_name_is_refused(edges):
    frame = pd.DataFrame([(1, 2)])[[1, 0]]
    with pytest.raises(ValueError, match="position or a name"):
        edges(frame, user=0, item=1)
    assert edges(frame, user="0", item="1") == [(1, 2)]


def test_partitioned_parquet_keeps_leading_zeros_in_folder_names(tmp_path, edges):
    pd.DataFrame({"user": ["007", "7"], "item": 5}).to_parquet(tmp_path, partition_cols=["user"])
    assert edges(tmp_path) == [("007", 5), ("7", 5)]


def test_a_folder_of_parquet_files_is_one_table(tmp_path, edges):
    for part in range(2):
        pd.DataFrame({"user": [part], "item": 5}).to_parquet(tmp_path / f"{part:012}.parquet")
    assert edges(tmp_path) == [(0, 5), (1, 5)]


def test_json_lines_and_arrays_keep_exact_ids_and_name_bad_lines(write, edges):
    rows = ['{"user": 18446744073709551617, "item": "007"}', '{"item": 5, "user": "b"}', "{}"]
    rows.append('{"user": NaN, "item": 5}')
    expected = [("18446744073709551617", "007"), ("b", "5")]
    assert edges(write("\n\n".join(rows), "log.jsonl")) == expected
    assert edges(write(f"[{','.join(rows)}]", "log.json")) == expected
    with pytest.raises(ValueError, match=r"line 2 .* not valid JSON"):
        edges(write(rows[0] + "\n{", "log.jsonl"))
    with pytest.raises(ValueError, match="one id a row"):
        edges(write('{"user": ["a"], "item": "b"}', "log.jsonl"))


def test_a_workbooks_sheet_is_found_or_chosen_by_name_or_position(tmp_path, edges):
    book, path = openpyxl.Workbook(), tmp_path / "log.xlsx"
    book.active.append(["Notes", "none"])
    sheet = book.create_sheet("May")
    for row in (["Sales"], [], ["Customer", "SKU", "Date"], [17850, "007", datetime(1970, 1, 2)]):
        sheet.append(row)
    book.save(path)
    assert edges(path, time="date") == [("17850", "007", 86400)]

    book.copy_worksheet(sheet).append([1, "x", "soon"])
    book.save(path)
    with pytest.raises(ValueError, match="'May' or 'May Copy'; pass sheet="):
        edges(path)
    assert edges(path, sheet="may") == [("17850", "007")]
    with pytest.raises(ValueError, match="'soon' in row 5"):
        edges(path, sheet=2, time="date")


def test_workbooks_fill_merged_cells_skip_hidden_sheets_and_show_rounded_ids(tmp_path, edges):
    book, path = openpyxl.Workbook(), tmp_path / "log.xlsx"
    for row in ([], [None, "user", "item"], [None, 1, "a"], [None, None, 2**62]):
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(path)
    assert edges(path) == [("1", "a"), ("1", "4.611686018427388E+18")]


def test_oversized_workbooks_are_refused(tmp_path, edges, monkeypatch):
    book, path = openpyxl.Workbook(), tmp_path / "log.xlsx"
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(path)
    with pytest.raises(ValueError, match="Cell limit"):
        edges(path)
    monkeypatch.setattr(excel, "MAX_WORKBOOK", 2 * path.stat().st_size)
    with pytest.raises(ValueError, match="unpacks to more than"):
        edges(path)


def test_a_missing_extra_gives_its_install_line(write, edges, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match="needs the excel extra"):
        edges(write("", "log.xlsx"))


def test_unsupported_sources_are_refused_with_the_reason(tmp_path, write, edges):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        edges(tmp_path / "absent.csv")
    for source, message in [
        (write("user,item\na,b\n").as_uri(), "local path"),
        (write("", "log.pkl.gz"), "pickle"),
        (write("", "log.mtx"), "from_scipy"),
        (write("[" * 10**5, "log.json"), "nested too deeply"),
        (pd.DataFrame({"user": [True], "item": "a"}), "as text or a number, got bool"),
        (
            write("%%MatrixMarket matrix coordinate real general\n3 4 1\n1 1 5\n", "m.mm"),
            "from_scipy",
        ),
        (write("1:\n101,3,2005-09-06\n2:\n101,4,2005-12-26\n", "blocks.txt"), "in blocks"),
        ([("a", "b")], "got list"),
    ]:
        with pytest.raises(ValueError, match=message):
            edges(source)
