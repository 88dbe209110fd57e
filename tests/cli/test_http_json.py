import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pyg_rec.cli.http_json import CALLS, encode, frame_content
from tests.serving.shop import fitted


def test_every_kind_of_cell_becomes_strict_json():
    frame = pd.DataFrame(
        {
            "score": np.array([0.5, np.nan, -np.inf], np.float32),
            "count": pd.array([2**53 - 1, None, -(2**53)], "Int64"),
            "title": ['café "x"\n', None, "</script>"],
            "added": pd.to_datetime(["2024-03-01 12:30", None, "2024-03-02 00:00"], utc=True),
            "brand": pd.Categorical(["a", None, "b"]),
            "tags": [np.array(["a", "b"], object), None, np.array([np.nan, 1], np.float32)],
            "other": [date(2024, 3, 1), Decimal("9.90"), np.True_],
        }
    )
    frame.attrs["score"] = np.float32("inf")
    content = json.loads(encode(frame_content(frame, ())))
    assert content["score"] is None
    assert {name: [row[name] for row in content["results"]] for name in frame} == {
        "score": [0.5, None, None],
        "count": [2**53 - 1, None, str(-(2**53))],
        "title": ['café "x"\n', None, "</script>"],
        "added": ["2024-03-01T12:30:00+00:00", None, "2024-03-02T00:00:00+00:00"],
        "brand": ["a", None, "b"],
        "tags": [["a", "b"], None, [None, 1.0]],
        "other": ["2024-03-01", "9.90", True],
    }


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_optional_field_that_is_null_counts_as_absent(call):
    schema, model = call.schema(), fitted("popularity")
    required = {name: call.example[name] for name in schema["required"]}
    nulls = dict.fromkeys(schema["properties"]) | required
    assert call.arguments(nulls, model, 10**5) == call.arguments(required, model, 10**5)


def test_null_keys_in_a_row_of_history_count_as_absent():
    row = {"user": "u01", "item": "i02", "time": None, "event": None, "weight": 2}
    arguments = CALLS["/recommend"].arguments({"history": [row]}, fitted("popularity"), 10**5)
    assert list(arguments["history"]) == ["user", "item", "weight"]
