"""``--items`` and ``--users``."""

import json
from pathlib import Path

import pytest

import pyg_rec
from pyg_rec.data.attributes import Attributes
from tests.cli.shell import run

READ = "log.csv --items items.csv --item-features code=id --users users.csv"


@pytest.fixture(autouse=True)
def _shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"u{user},i{(user + n) % 8}\n" for user in range(10) for n in range(5)]
    Path("log.csv").write_text("user,item\n" + "".join(rows))
    items = [f"i{n},b{n % 2},{n}.5,www.a.example/{n}\n" for n in range(9)]
    Path("items.csv").write_text("code,brand,price,url\n" + "".join(items))
    Path("users.csv").write_text("user,age\nu1,30\nu2,40\n")


@pytest.fixture
def _fitted(capsys):
    command = f"fit {READ} --recipe popularity --out m"
    status, _, errors = run(capsys, *command.split())
    assert status == 0, errors
    assert "features: brand (category); price (number)" in errors


@pytest.mark.usefixtures("_fitted")
def test_info_describes_the_item_and_user_tables(capsys):
    for source in ("m", READ):
        summary = json.loads(run(capsys, "info", *source.split(), "--json")[1])
        assert summary["item_table"]["features"] == {"brand": "category", "price": "number"}
        assert summary["item_table"]["without_interactions"] == 1
        assert summary["user_table"]["with_features"] == 2
    assert "other item columns       url (URLs)" in run(capsys, "info", *READ.split())[1]
    chosen = "--item-features", "price=category", "--item-features", "url"
    out = run(capsys, "info", *READ.split(), *chosen)[1]
    assert "item features            price (category); url (text)" in out


@pytest.mark.usefixtures("_fitted")
def test_update_takes_tables_with_or_without_a_log(capsys):
    Path("new.csv").write_bytes("code;brand;price\ni20;Café;1,250\ni0;b1;2\n".encode("cp1252"))
    flags = ["--items", "new.csv", "--encoding", "cp1252", "--decimal", ",", "--out", "m"]
    status, out, errors = run(capsys, "update", "m", *flags)
    assert (status, out) == (0, "saved m, with 0 new users, 1 new items and 0 new interactions\n")
    assert "warning" not in errors
    table = Attributes.of(pyg_rec.load("m")._graph, "item").table
    assert table.select(["brand", "price"]).take([0, 9]).to_pydict() == {
        "brand": ["b1", "Café"],
        "price": [2, 1.25],
    }
    Path("rows.csv").write_text("user,item\nu30,i20\n")
    Path("users.csv").write_text("user,age\nu30,30\nu31,40\n")
    Path("none.csv").write_text("code,brand,price\n")
    out = run(
        capsys,
        *["update", "m", "rows.csv", "--users", "users.csv", "--items", "none.csv", "--out", "m"],
    )[1]
    assert "2 new users, 0 new items and 1 new interactions" in out


@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("info log.csv --items items.csv", "Pass --item-features 'code=id'"),
        ("info synthetic --items items.csv", "--items applies to a table"),
        (f"fit {READ} --out items.csv", "a file that this command reads"),
        ("update m --out m", "nothing to add"),
        ("evaluate m log.csv --items items.csv", "a model holds its own tables"),
        (
            "update m --users users.csv --time ts --out m",
            "--time describes a table of interactions",
        ),
        ("update m --users users.csv --user-features age --out m", "only name the id column"),
    ],
)
def test_a_misused_table_flag_gives_an_error_that_names_it(command, advice, capsys):
    status, _, errors = run(capsys, *command.split())
    assert status == 1
    assert advice in errors
