import bz2
import csv
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec import read_interactions
from pyg_rec.data.reading import files, read_id_list, table

BODY = "007,NA,1\n7,1e5,2\n9007199254740993,NA,3\n"
CLEAN = "user,item,n\n" + BODY
PAIRS = [("007", "NA"), ("7", "1e5"), ("9007199254740993", "NA")]

SPELLINGS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in (";", "\t", "|", "::", " ", ", ", "  ")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n")},
    "no last line end": CLEAN.strip(),
    "blank rows": CLEAN.replace("1\n", "1\n   \n,,\n"),
    "title": "Sales, by customer\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quotes after spaces": CLEAN.replace(",NA", ', "NA"'),
    "short row": CLEAN.replace(",2", ""),
    "two-line cell": CLEAN.replace(",2", ',"a\nb,c,d"'),
    "joined files": CLEAN + CLEAN,
    "joined with marks": 2 * ('\ufeff"user",item,n\n' + BODY),
    "joined in capitals": CLEAN + "USER,ITEM,N\n" + BODY,
    "totals": CLEAN + "Total,12,6\nAverage,4,2\n",
    "grand total": CLEAN + "\nGrand Total,12,6\n",
    "footer": CLEAN + "\nExported by Ann\n",
    "rule": CLEAN.replace("n\n", "n\n----,----,-\n"),
    "short rule": CLEAN.replace("n\n", "n\n--,--,-\n"),
    "totals that are also ids": CLEAN + "Total,1e5,6\nAverage,NA,2\n",
    "R's write.csv": '"","user","item"\n"1","007","NA"\n"2",7,1e5\n"3",9007199254740993,NA\n',
    "R's write.table": '"user" "item" "n"\n"1" "007" NA "a,b"\n"2" 7 1e5 "c,d"\n'
    '"5" 9007199254740993 NA 3\n',
    "quoted, with a separator last": '"user","item"\n'
    + "".join(f'"{u}","{i}",\n' for u, i in PAIRS),
    "padding": CLEAN.replace("007,", "\u200b007\0\0,"),
    "edge list": "% a graph\n% 3 3\n007 NA \n7 1e5 \n9007199254740993 NA \n",
    "commented header": "# item user\nNA 007\n1e5 7\nNA 9007199254740993\n",
    "json by another name": "".join(f'{{"user": "{u}", "item": "{i}"}}\n' for u, i in PAIRS),
    "other names": "Customer ID,StockCode,Product Name\n" + BODY,
    "recbole": ("user_id:token,item_id:token,rating:float\n" + BODY).replace(",", "\t"),
    "two bare columns": "007,NA\n7,1e5\n9007199254740993,NA\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_ids(write, edges, spelling):
    assert edges(write(SPELLINGS[spelling])) == PAIRS


@pytest.mark.parametrize(
    "above", ["", "who,what,n\n", "Report\n\n", "# 1 May, me\n", "On,1 May\n\n"]
)
def test_columns_are_chosen_by_position_with_or_without_a_header(write, edges, above):
    assert edges(write(above + BODY), user="1", item=0) == [pair[::-1] for pair in PAIRS]


def test_a_name_made_of_digits_beats_a_position(write, edges):
    assert edges(write("user,item,0\na,b,5\n"), weight="0") == [("a", "b", 5)]


@pytest.mark.filterwarnings("ignore:.* may be misread")
def test_ids_that_equal_numbered_column_names_are_data(write, edges):
    path = write("0,1,2\n0,1,5\n2,0,5\n")
    assert edges(path, header=True, user=0, item=1) == [("0", "1"), ("2", "0")]


def test_a_first_row_of_words_needs_the_header_argument(write, edges):
    path = write("ann,tea\nbob,jam\n")
    with pytest.raises(ValueError, match="header=True or header=False"):
        edges(path)
    assert edges(path, header=False) == [("ann", "tea"), ("bob", "jam")]
    assert edges(path, header=True, user=0, item=1) == [("bob", "jam")]


@pytest.mark.parametrize(("name", "separator"), [("u.data", "\t"), ("ratings.dat", "::")])
def test_movielens_columns_have_names(write, edges, name, separator):
    path = write("1,10,5,900\n2,10,3,800\n".replace(",", separator), name)
    assert edges(path, time="timestamp", min_rating=4) == [("1", "10", 900)]


def test_tab_separated_files_may_have_unpaired_quotes(write, edges):
    assert edges(write('user\titem\na\t"Heroes\nb\t12" mix\n')) == [
        ("a", '"Heroes'),
        ("b", '12" mix'),
    ]


@pytest.mark.parametrize("rows_above", [0, 70_000], ids=["in the head", "past it"])
@pytest.mark.parametrize(
    ("separator", "cell", "item"),
    [(",", r'"12\" mix, live"', '12" mix, live'), ("\t", '"Heroes" live', '"Heroes" live')],
)
def test_backslash_escaped_and_bare_quotes_stay_in_the_id(
    write, edges, rows_above, separator, cell, item
):
    rows = [("user", "item"), *[("a", "b")] * rows_above, ("a", cell)]
    assert edges(write("".join(separator.join(row) + "\n" for row in rows)))[-1] == ("a", item)


def test_r_write_table_output_with_an_escaped_quote_is_read(write, edges):
    assert edges(write('"user" "item"\n"a" "12\\" mix"\n')) == [("a", '12" mix')]


@given(st.lists(st.integers(2, 6), min_size=1, max_size=20), st.integers(1, 60))
def test_short_rows_and_empty_cells_at_the_end_keep_their_places(
    tmp_path_factory, edges, lengths, block
):
    rows = [[f"u{n}", f"i\n{n}", "x", "", "", ""][:length] for n, length in enumerate(lengths)]
    with open(path := tmp_path_factory.mktemp("ragged") / "log.csv", "w", newline="") as file:
        csv.writer(file).writerows([["user", "item", "note"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", block)
        assert edges(path) == [tuple(row[:2]) for row in rows]


@pytest.mark.filterwarnings("ignore:.* is kept")
def test_word_ids_among_numeric_ids_are_kept(write, edges):
    body = "user,item\n1,10\n2,20\n3,30\n,40\n"
    assert edges(write(body + "4,POST\n"))[-1] == ("4", "POST")
    assert edges(write(body + "4,Total\n5,Total\n"))[-1] == ("5", "Total")


@pytest.mark.parametrize(
    "body",
    [
        "ann,tea\nbob,jam\nbob,Total\n",
        "ann,1\nbob,2\nSum,1\n",
        "ann,tea\nbob,jam\nSum,cake\n",
        "1,10\n2,20\n3,30\n\n1,POST\n",
        "user,tea\nann,Time\nuser,Time\n",
        "ann,1.0\nann,1.1\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.* is kept")
def test_real_ids_are_not_taken_for_totals_or_damage(write, edges, body):
    path = write("user,item,time\n" + body)
    assert edges(path) == [tuple(line.split(",")) for line in body.split()]
    assert "doubts" not in read_interactions(path, verbose=False).read_report


@pytest.mark.parametrize(
    ("content", "options", "kept"),
    [
        ("user,item\n1,a\n2,a\n3,b\n4,b\n\nalice,sku1\n", {}, ("alice", "sku1")),
        ("user,item\n1,a\n2,Grand Total\n3,b\n", {}, ("2", "Grand Total")),
        ("user,item\n1,a\n2,b\n2,Grand Total\n", {}, ("2", "Grand Total")),
        ("item,user\n1,u1\n2,u2\nGrand Total,u2\n", {}, ("u2", "Grand Total")),
        ("user,item\n1,5\nSubtotal,5\n2,6\n", {}, ("Subtotal", "5")),
        ("alice,sku1,\n1,a,5\n2,a,4\n", {"header": False, "user": 0, "item": 1}, ("alice", "sku1")),
    ],
)
def test_a_row_like_a_total_is_kept_and_warned_of(write, edges, content, options, kept):
    with pytest.warns(UserWarning, match="is kept as the id of one .* labels a total, a title"):
        assert kept in edges(write(content), **options)


@pytest.mark.parametrize(
    ("name", "options"), [("log.csv", {"sheet": 0}), ("log.jsonl", {"separator": ";"})]
)
def test_an_argument_for_another_format_is_warned_of(write, edges, name, options):
    path = write(CLEAN if name == "log.csv" else SPELLINGS["json by another name"], name)
    with pytest.warns(UserWarning, match="does not apply"):
        assert edges(path, **options) == PAIRS


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_word_id_below_the_header_is_not_warned_of_as_a_title(write, edges):
    assert len(edges(write("user,item\nsolo,a\nu1,a\nu2,a\nu3,a\n"))) == 4


def test_a_first_row_with_a_gap_is_data_if_others_start_with_words(write, edges):
    assert len(edges(write("ann,10,\nbob42,11,5\ncy,12,5\n"), user=0, item=1)) == 3


@pytest.mark.parametrize(
    ("users", "note"),
    [
        (
            ["1", "NULL", "NULL"],
            "one user (rows: 2); if it marks a missing id, pass drop_users='NULL'",
        ),
        (["9.78E+12"], "rounded user ids such as '9.78E+12'"),
        (["1.0000000e+001"], "numbers in scientific form"),
        (['"=""1"""', '"="""""'], "if it marks a missing id, pass drop_users='=\"\"'"),
        (["5", "12", "12.0"], "'12' and '12.0' look alike"),
        (["Ann", "Bob", "ann"], "'Ann' and 'ann' look alike"),
        (["O'Neil", "O\u2019Neil"], "look alike"),
        (["50\xa0002"], "no-break space"),
        (["12.0"], "end in '.0'"),
        (['"1\n2"'], "spans lines"),
        (["1\0002"], "holds a NUL"),
    ],
)
def test_suspicious_ids_are_kept_and_pointed_out(write, capsys, users, note):
    graph = read_interactions(write("user,item\n" + "".join(f"{user},a\n" for user in users)))
    assert graph["user"].num_nodes == len(set(users))
    (found,) = graph.read_report["doubts"]
    assert note in found
    assert found in capsys.readouterr().err


def test_drop_users_and_drop_items_apply_only_to_their_own_column(write, edges):
    path = write("user,item\nNULL,a\n0.0,a\n1,0\n1,POST\n")
    assert edges(path, drop_users=["NULL", 0], drop_items="POST") == [("1", "0")]


def test_ids_that_look_the_same_take_their_first_spelling(write, edges):
    path = write("user,item\na,the\u0301 vert\nb, th\xe9\xa0vert \n")
    assert edges(path) == [("a", "the\u0301 vert"), ("b", "the\u0301 vert")]


def test_short_and_long_ids_are_trimmed_alike(write, edges):
    path = write("user,item\n a b,123456789 \na b ,123456789\né,12345678\n")
    assert edges(path) == [("a b", "123456789"), ("é", "12345678")]


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("export/log.csv", data)
    return buffer.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "ZIP": zipped}
PACKERS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_and_truncated_ones_refused(write, edges, suffix):
    packed = PACKERS[suffix](CLEAN.encode())
    assert edges(write(packed, f"log.csv.{suffix}")) == PAIRS
    with pytest.raises(ValueError, match="cannot read"):
        edges(write(packed[:-12], f"log.csv.{suffix}"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_never_guessed(write, edges, encoding):
    path = write(("user,item\n" + "a,b\n" * 100_000 + "a,café\n").encode(encoding))
    with pytest.raises(ValueError, match="encoding="):
        edges(path)
    assert edges(path, encoding=encoding) == [("a", "b"), ("a", "café")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("user,item\n", {}, "no rows"),
        ("user,item\na,\n", {}, "no user or no item: 1"),
        ("a\nb\n", {}, "one column"),
        (BODY, {}, "no header, and its first row is 0: '007', 1: 'NA'"),
        ("who,what,n\n" + BODY, {}, "columns of log.csv are 0: 'who', 1: 'what'"),
        ("user,sku,product_id\n" + BODY, {}, "'sku' .* or 'product_id'"),
        (CLEAN, {"time": "date"}, "time='date' is not a column"),
        (CLEAN, {"user": 3}, "user=3 is not a column"),
        (CLEAN, {"user": "item"}, "both 'item'"),
        (CLEAN, {"encoding": "utf-9"}, "unknown encoding"),
        ("user\titem\n1\ta\tb\n", {}, "name every column, even one of row numbers"),
        (CLEAN, {"header": 0}, "header must be True or False"),
        (CLEAN, {"separator": 3}, "separator must be text"),
        (CLEAN + "item,user,n\na,b,1\n", {}, "row 5 .* second header, with 'item' in place"),
        (CLEAN + "\na,b,c,d\n", {}, "row 6 .* 4 cells, not 3"),
        (CLEAN + 'a,b,"c\nd,e,f\n', {}, "row 5 .* stray quote"),
        (CLEAN + 'a,b,"c\nd,e,"f"\n', {}, "row 5 .* stray quote"),
        (CLEAN + 'a,b,"c\n', {}, "row 5 .* stray quote"),
    ],
)
def test_errors_name_the_cause(write, edges, content, options, message):
    with pytest.raises(ValueError, match=message):
        edges(write(content), **options)


def test_files_past_the_line_column_or_row_limit_are_refused(write, edges, monkeypatch):
    with pytest.raises(ValueError, match="line past the limit"):
        edges(write("x" * 2 * files.MAX_LINE))
    with pytest.raises(ValueError, match="limit of 16,384 columns"):
        edges(write("user,item" + ",1" * table.MAX_COLUMNS))
    monkeypatch.setattr(table, "MAX_ROWS", 200_000)
    with pytest.raises(ValueError, match="limit of 200,000 rows"):
        edges(write(gzip.compress(b"user,item\na,c\n" + b"a,b\n" * 200_000), "log.csv.gz"))
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    assert edges(write(CLEAN)) == PAIRS
    with pytest.raises(ValueError, match="limit of 3 rows"):
        edges(write(CLEAN + "a,b,c\n"))


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("007\n\nNA\n007\n", ["007", "NA"]),
        ("SKU\n007\n", ["007"]),
        ("Heat\nGame\nMatrix, The\n", ["Heat", "Game", "Matrix, The"]),
        ('"Matrix, The"\n', ["Matrix, The"]),
        ("stock,sku\n3,a\n4,b\n", ["a", "b"]),
        ("In stock\n\nstock,sku\n3,a\n", ["a"]),
        ("Recalled\nsku\na\n", ["a"]),
        ("A1\nB2\nsku\nC3\n", ["A1", "B2", "sku", "C3"]),
        ("a,\nb,\n", ["a", "b"]),
        ('"Heroes\nTotal\n', ['"Heroes', "Total"]),
        ("sku\n", []),
        ("", []),
    ],
)
def test_id_list_files_are_read_with_or_without_a_header(write, content, ids):
    assert read_id_list(write(content)) == ids


@pytest.mark.parametrize("ids", [["tea", "jam"], [f"Film {letter}" for letter in "ABCD"]])
def test_a_header_in_the_middle_of_a_list_loses_no_id(write, ids):
    assert {*ids, "bread"} <= set(read_id_list(write("\n".join([*ids, "sku", "bread"]))))


def test_an_id_list_with_unnamed_columns_is_refused(write):
    with pytest.raises(ValueError, match="one id a line"):
        read_id_list(write("a,3\nb,4\n"))
