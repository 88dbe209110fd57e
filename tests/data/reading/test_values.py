from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_rec.data import EDGE, read_interactions
from pyg_rec.data.graph.building import _merge_repeats
from pyg_rec.data.reading.table import Request
from pyg_rec.data.reading.times import parse_times


@pytest.fixture(scope="module")
def values(edges):
    def values(role, cells, **options):
        frame = pd.DataFrame({"user": range(len(cells)), "item": "a", "cells": cells})
        return [edge[2] for edge in edges(frame, **{role: "cells"}, **options)]

    return values


SPELLINGS = ["%Y-%m-%d %H:%M", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p"]
SPELLINGS += ["%d %b %Y %H:%M", "%B %d, %Y %I:%M%p", "%d-%b-%y %H:%M", "%a, %d %b %Y %H:%M GMT"]


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(max_examples=5)
@given(st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2030, 1, 1)), min_size=20))
def test_date_spellings_give_unix_seconds(values, spelling, dates):
    dates = [one.replace(second=0, microsecond=0) for one in [*dates, datetime(2024, 1, 31)]]
    found = values("time", [one.strftime(spelling) for one in dates])
    assert found == [one.replace(tzinfo=UTC).timestamp() for one in dates]
    assert isinstance(found[0], int)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["01/02/1970"], {"day_first": True}, [31 * 86400]),
        (["01/02/1970"], {"day_first": False}, [86400]),
        (["1970-01-01T01:00+01:00", "1970-01-02", "3 Jan 1970"], {}, [0, 86400, 172800]),
        (["1970-01-01 00:00:01.5", "1970-01-01 00:00:01.25"], {}, [1.5, 1.25]),
        (["1700000000000000001", ""], {"drop_invalid": True}, [1700000000000000001]),
        (["1700000000000000001 ", " 2"], {}, [1700000000000000001, 2]),
        (["1970-01-01 02:00 GMT+2", "Thu Jan 01 1970 01:00:00 GMT+0100 (CET)"], {}, [0, 0]),
        (["Wed Dec 31 19:00:00 EST 1969", "1970-01-01 02:00 CEST"], {}, [0, 0]),
        (["13.01.1970 10.30.15", "13/01/1970T10.30"], {}, [1074615, 1074600]),
        (["02/Jan/1970:01:00:00 +0100", "1970年1月2日"], {}, [86400, 86400]),
        (["13. 1. 1970", "13. 01. 1970 0:01", "13.1.1970."], {}, [1036800, 1036860, 1036800]),
        (["1970. 1. 2.", "1970. 01. 02. 0:01", "1970.01.02."], {}, [86400, 86460, 86400]),
        (["02JAN1970:00:01:00", "02JAN1970"], {}, [86460, 86400]),
        (["1970-01-02-00.01.00.500000", "1970-01-02-00-01-00"], {}, [86460.5, 86460]),
        ([date(1970, 1, 1), datetime(1970, 1, 1, 1)], {}, [0, 3600]),
        (["1970-01-01 00:00:00 +0000 UTC", "Wed, 31 Dec 1969 19:00:00 -0500 (EST)"], {}, [0, 0]),
        ([1002001, 1002002], {}, [1002001, 1002002]),
        (["1.700.000.000"], {}, [1_700_000_000]),
        ([" 3.5", "20240131"], {}, [3.5, 20240131]),
    ],
)
def test_unusual_time_spellings_and_zones_give_the_right_time(values, cells, options, expected):
    assert values("time", cells, **options) == expected


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
@pytest.mark.parametrize(
    "spelling",
    [
        "%d-%b-%Y %H:%M:%S",
        "%d-%b-%y %I.%M.%S %p",
        "%A, %B %d, %Y %I:%M:%S %p",
        "%a %b %d %H:%M:%S %Y",
        "%Y/%m/%d %I:%M:%S %p",
        "%Y-%m-%dT%H:%M:%SZ",
        "%H:%M:%S %Y-%m-%d",
        "%H:%M:%S %d %b %Y",
    ],
)
def test_dates_with_equal_fields_are_parsed_in_any_letter_case(values, spelling, case):
    draws = np.random.default_rng(0).choice([1, 2, 12], (30, 6)).tolist()
    moments = [datetime(2000 + year, *rest, tzinfo=UTC) for year, *rest in draws]
    moments.append(datetime(2020, 5, 28, 20, 30, 40, tzinfo=UTC))
    cells = [case(moment.strftime(spelling)) for moment in moments]
    assert values("time", cells) == [moment.timestamp() for moment in moments]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "1.234,5", "1\xa0000"], {}, [1.5, 1234.5, 1000]),
        (["$1,234.50", "2"], {}, [1234.5, 2]),
        (pd.to_timedelta(["90s", None]), {"drop_invalid": True}, [90]),
        (["1,250"], {"decimal": ","}, [1.25]),
        (["1,250"], {"decimal": "."}, [1250]),
        (["2", "-1", "", "n/a", "inf", "1e40"], {"drop_invalid": True}, [2]),
    ],
)
def test_weights_are_parsed_with_decimal_commas_and_currency_signs(
    values, cells, options, expected
):
    assert values("weight", cells, **options) == expected


@pytest.mark.parametrize(
    ("role", "cells", "message"),
    [
        ("time", ["01/02/2024"], "day_first="),
        ("time", ["13/02/2024", "02/13/2024"], "in one way"),
        ("time", ["24/01/30", "24/01/31"], "the day or the year"),
        *[("time", ["2024-01-31", bad], "in row 1") for bad in ("now", "12:30", "2024-13-01", "")],
        ("time", [31012024, 1022024], "year last"),
        ("time", ["12.2023", "01.2024"], "year last"),
        ("time", [1_700_000_000, 1_700_000_000_000], "in one unit"),
        (
            "time",
            [f"2024-{n:02}-01" if n <= 12 else f"{n}/01/2024" for n in range(1, 32)],
            "swapped days and months",
        ),
        ("weight", ["1,250"], "decimal="),
        ("weight", ["1,5", "1.5"], "decimal="),
        ("weight", [1, -2], "holds -2 in row 1.*drop_invalid=True"),
        ("weight", [1, None], "is empty in row 1"),
        ("rating", [1], "needs min_rating="),
    ],
)
def test_unclear_values_are_errors(values, role, cells, message):
    with pytest.raises(ValueError, match=message):
        values(role, cells)


def test_times_are_read_from_more_than_2_gib_of_text():
    chunk = pa.array(["13/01/1970".ljust(2**16)] * 2**8)
    seconds, valid = parse_times(pa.chunked_array([chunk] * 129), "time", Request({}))
    assert valid.all()
    assert set(seconds) == {12 * 86400}


@pytest.mark.parametrize(
    "users", [[12345678901.0, 8.0, None], [Decimal("12345678901.00"), 8, None]]
)
def test_drop_users_matches_float_and_decimal_id_columns(edges, users):
    frame = pa.table({"user": users, "item": ["a"] * 3})
    assert edges(frame, drop_users=12345678901) == [(8, "a")]


def test_a_point_in_a_semicolon_file_is_ambiguous_and_asks_for_decimal(write, edges):
    assert edges(write("user,item,n\na,b,1.250\n"), weight="n") == [("a", "b", 1.25)]
    with pytest.raises(ValueError, match="decimal="):
        edges(write("user;item;n\na;b;1.250\n"), weight="n")


def test_repeats_merge_when_pair_keys_use_all_64_bits():
    merged = _merge_repeats(torch.tensor([[3, 1, 3], [0, 0, 0]]), 2**61, torch.ones(3), None)
    assert merged["row_order"].tolist() == [0, 1]
    assert merged["edge_weight"].tolist() == [2, 1]


def test_the_report_accounts_for_every_row(write, capsys, tmp_path):
    rows = "a,x,5\na,y,5\nb,x,4\nb,y,4\nb,y,4\nc,x,5\nd,x,1\ne,x,?\n,x,5\n\n"
    path = write("Title\nuserId,movieId,rating,date\n" + rows)
    graph = read_interactions(path, min_rating=4, min_interactions=2, drop_invalid=True)
    dropped = ("empty", "no_id", "invalid", "low_rating", "rare")
    assert graph.read_report == {
        "source": "log.csv",
        "rows": 10,
        "user_column": "userId",
        "item_column": "movieId",
        "rating_column": "rating",
        "unused_time_column": "date",
        "users": 2,
        "items": 2,
        "interactions": 4,
        "title_rows": 1,
        "merged_repeats": 1,
        **{f"dropped_{reason}": 1 for reason in dropped},
    }
    out, err = capsys.readouterr()
    assert out == ""
    assert "user='userId', item='movieId'" in err
    assert "no user or no item: 1" in err
    assert not graph.ordered
    assert set(graph[EDGE].keys()) == {"edge_index", "row_order"}

    torch.save(graph.to_dict(), tmp_path / "graph.pt")
    loaded = type(graph).from_dict(torch.load(tmp_path / "graph.pt", weights_only=True))
    assert loaded.read_report == graph.read_report


@pytest.mark.parametrize(
    ("cells", "time_format", "expected"),
    [
        (["01 2, 1970", "02 1, 1970"], "%m %d, %Y", [86400, 31 * 86400]),
        ([2011970, 31011970], "%d%m%Y", [86400, 30 * 86400]),
        (["70/01/02 01h +0100"], "%y/%m/%d %Hh %z", [86400]),
    ],
)
def test_time_format_reads_dates_that_are_otherwise_refused(values, cells, time_format, expected):
    with pytest.raises(ValueError, match="time_format="):
        values("time", cells)
    assert values("time", cells, time_format=time_format) == expected


@pytest.mark.parametrize(
    ("role", "options", "message"),
    [
        ("time", {"time_format": "yyyy-MM-dd"}, "time_format must be text such as"),
        ("time", {"time_format": "%d.%m.%Y"}, "'2024-01-31' in row 0"),
        ("time", {"time_format": "%Y-%m-%d", "day_first": True}, "day_first="),
        ("weight", {"time_format": "%Y"}, "needs time="),
    ],
)
def test_a_time_format_has_its_effect_or_is_refused(values, role, options, message):
    with pytest.raises(ValueError, match=message):
        values(role, ["2024-01-31"], **options)


@pytest.mark.parametrize("drop_invalid", [False, True])
def test_a_weight_column_of_words_is_refused_without_suggesting_drop_invalid(values, drop_invalid):
    with pytest.raises(ValueError, match=r"'view' .* No row has one") as caught:
        values("weight", ["view", "buy"], drop_invalid=drop_invalid)
    assert "drop_invalid" not in str(caught.value)


def test_a_huge_weight_is_refused_with_advice_to_scale(values):
    with pytest.raises(ValueError, match=r"'1e40' in row 1.* scale the weights down"):
        values("weight", ["1", "1e40"])


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), max_size=12))
def test_a_row_of_weight_zero_is_no_interaction(edges, rows):
    frame = pd.DataFrame([(9, 9, 1), *rows], columns=["user", "item", "n"])
    frame["at"] = frame.index
    pairs = frame[frame.n > 0].groupby(["user", "item"], sort=False)
    merged = pairs.agg(at=("at", "min"), n=("n", "sum")).reset_index()
    assert edges(frame, weight="n", time="at") == list(merged.itertuples(index=False, name=None))
    report = read_interactions(frame, weight="n", verbose=False).read_report
    assert report.get("dropped_zero_weight", 0) == (frame.n == 0).sum()
    assert report["items"] == merged["item"].nunique()


def test_blank_ratings_are_pointed_out(write, edges):
    path = write("user,item,rating\nu1,a,5\nu2,a,\nu2,b,4\n")
    for source in (path, pd.read_csv(path)):
        (note,) = read_interactions(source).read_report["doubts"]
        assert "blank 'rating'" in note
        assert edges(source, min_rating=0, drop_invalid=True) == [("u1", "a"), ("u2", "b")]
    assert "doubts" not in read_interactions(pd.read_csv(path).dropna()).read_report


def test_spreadsheet_day_numbers_are_pointed_out(write):
    graph = read_interactions(write("user,item,day\na,b,45336\na,c,45337.5\n"), time="day")
    assert graph[EDGE].time.tolist() == [45336, 45337.5]
    assert "day numbers" in graph.read_report["doubts"][0]
