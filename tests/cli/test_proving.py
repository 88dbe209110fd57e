"""fit's report, and evaluate, compare and backtest with another system's lists."""

import json
from pathlib import Path

import pandas as pd
import pytest

import pyg_rec
from tests.api.shop_log import CATALOGUE, CUT, FUTURE, PAST, ROWS, read
from tests.cli.shell import run
from tests.helpers import quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore:of test's")
EASE = "--set l2=5 -k 5 --quiet"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {
        "all": ROWS.assign(n=ROWS.index % 3 + 1),
        "past": PAST,
        "future": FUTURE,
    }.items():
        rows.to_csv(f"{name}.csv", index=False)
    quiet_fit(read(PAST), "popularity").recommend(ROWS.user.unique(), 5).to_csv("current.csv")
    model = quiet_fit(read(PAST), "ease", l2=5)
    model.save("shop.rec")
    return model


def output(capsys, command):
    status, out, err = run(capsys, *command.split())
    assert status == 0, err
    return json.loads(out) if "--json" in command else out


def test_fit_reports_three_metrics_beside_the_popularity_baseline(model, capsys):
    command = f"fit past.csv --test future.csv --recipe ease {EASE}"
    ours, usual = (
        pyg_rec.evaluate(one, read(FUTURE), 5)
        for one in (model, quiet_fit(read(PAST), "popularity"))
    )
    out, report = output(capsys, command), output(capsys, f"{command} --json")
    rows = [line.split()[:3] for line in out.splitlines() if line.startswith("  ") and "@5" in line]
    assert rows == [
        [n, f"{ours[n]:.4f}", f"{usual[n]:.4f}"] for n in ("hit_ratio@5", "recall@5", "ndcg@5")
    ]
    assert "ease beats popularity by" in out
    assert f"Their ndcg@5 is {ours.segments.loc['new users', 'ndcg@5']:.4f} with ease" in out
    assert (report["metrics"], report["popularity"]) == (ours, usual)
    everything = output(capsys, f"{command} --all-metrics")
    assert all(name in everything for name in [*ours, "tail items"])


@pytest.mark.filterwarnings("ignore:test has nothing")
def test_fit_measures_a_test_of_only_new_users(model, capsys):
    newcomers = FUTURE[~FUTURE.user.isin(PAST.user)]
    newcomers.to_csv("new.csv")
    out = output(capsys, f"fit past.csv --test new.csv --recipe ease {EASE}")
    assert f"({newcomers.user.nunique()} users)" in out


def test_evaluate_takes_a_table_of_lists(model, capsys):
    expected = pyg_rec.evaluate(quiet_fit(read(PAST), "popularity"), read(FUTURE), 5)
    command = "evaluate current.csv future.csv --train past.csv -k 5"
    report = output(capsys, f"{command} --json")
    assert report["metrics"] == expected
    assert [row["users"] for row in report["segments"]] == expected.segments.users.tolist()
    assert "  new users  " in output(capsys, command)


def test_compare_takes_models_and_lists_and_writes_its_tables(model, capsys):
    command = "compare past.csv --test future.csv --model shop.rec --lists current.csv --seeds 1"
    out = output(capsys, f"{command} -k 5 --out table.tex --per-user rows.xlsx")
    assert "shop.rec beats current.csv by" in out
    assert r"shop.rec & \textbf" in Path("table.tex").read_text()
    rows = (
        pd.read_excel("rows.xlsx", engine="openpyxl")
        .query("recipe == 'shop.rec'")
        .set_index("user")
    )
    expected = pyg_rec.evaluate(model, read(FUTURE), 5, per_user=True)
    assert rows["ndcg@5"].to_dict() == pytest.approx(expected["ndcg@5"].to_dict())


def test_rule_flags_match_the_python_keywords_in_evaluate_compare_and_backtest(model, capsys):
    sent, stock = FUTURE[::3][["user", "item"]], CATALOGUE.item[:40].tolist()
    sent.to_csv("sent.csv", index=False)
    CATALOGUE.to_csv("items.csv", index=False)
    Path("stock.txt").write_text("\n".join(stock))
    quiet_fit(read(PAST, items=CATALOGUE), "ease", l2=5).save("shop.rec")
    rules = {"items": stock, "exclude": sent, "max_per": {"brand": 2}, "exclude_seen": False}
    expected = pyg_rec.evaluate("shop.rec", read(FUTURE), 5, **rules)
    flags = "--among stock.txt --exclude sent.csv --max-per brand=2 --include-seen -k 5 --json"
    assert output(capsys, f"evaluate shop.rec future.csv {flags}")["metrics"] == expected
    flags += " --time day --items items.csv --recipes ease --set l2=5 --seeds 1"
    for command in ("compare past.csv --test future.csv", f"backtest all.csv --cuts {CUT}"):
        (found,) = output(capsys, f"{command} {flags}")["runs"]
        assert found["ndcg@5"] == pytest.approx(expected["ndcg@5"])


def test_backtest_merges_repeats_and_filters_separately_before_each_cut(model, capsys):
    flags = f"--time day --weight n --min-interactions 3 --recipes ease {EASE} --plot chart.svg"
    report = output(capsys, f"backtest all.csv --cuts 2024-02-20,{CUT} {flags} --json")
    past = read(pd.read_csv("all.csv").query(f"day < '{CUT}'"), weight="n", min_interactions=3)
    expected = pyg_rec.evaluate(quiet_fit(past, "ease", l2=5), read(FUTURE), 5)
    assert {name: report["runs"][1][name] for name in expected} == pytest.approx(expected)
    assert "heavy users" in Path("chart.svg").read_text()


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("compare past.csv", 2, "--recipes, --model or --lists"),
        ("compare past.csv --lists current.csv", 1, "pass --test or --test-from"),
        ("compare past.csv --test future.csv --lists all.csv", 1, "and rank or score"),
        ("compare past.csv --recipes ease --out table.doc", 1, ".md or .tex"),
        ("compare past.csv --lists current.csv --per-user current.csv", 1, "this command reads"),
        ("evaluate shop.rec future.csv --train past.csv", 1, "--train does not apply"),
        ("evaluate current.csv future.csv --exclude-seen", 1, "is measured as it is"),
        ("evaluate absent.csv future.csv", 1, "absent.csv"),
        (f"backtest all.csv --recipes ease --cuts {CUT}", 1, "with --time"),
        ("backtest all.csv --time day --recipes ease --cuts 1.3.2024", 1, "--cuts must be dates"),
    ],
)
def test_invalid_flags_give_a_one_line_error(command, status, cause, model, capsys):
    ended, out, err = run(capsys, *command.split(), "--quiet")
    assert (ended, out, len(err.splitlines())) == (status, "", 1)
    assert cause in err


def test_test_from_takes_a_time_zone(model, capsys):
    command = f"fit all.csv --time day --recipe ease {EASE} --json --test-from"
    in_utc = output(capsys, f"{command} {CUT}T12:00")["metrics"]
    next_day = (pd.Timestamp(CUT) + pd.Timedelta(days=1)).date()
    assert output(capsys, f"{command} {next_day}T01:00+13:00")["metrics"] == in_utc
    assert output(capsys, f"{command} {next_day}T01:00")["metrics"] != in_utc


def test_a_metric_that_no_user_has_is_null_in_json(model, capsys):
    quiet_fit(read(PAST, repeats=True), "popularity").save("again.rec")
    known = FUTURE.merge(PAST[["user", "item"]].drop_duplicates(), how="left", indicator=True)
    known.query("_merge == 'left_only'").to_csv("no-repeats.csv", index=False)
    metrics = output(capsys, "evaluate again.rec no-repeats.csv -k 5 --json")["metrics"]
    assert metrics["repeat_recall@5"] is None
