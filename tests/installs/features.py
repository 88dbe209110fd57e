"""What a user does after installing. test_installs.py runs it where only pyg_rec is installed.

python features.py basics RECIPE    fits, recommends, saves and loads, with no extra
python features.py use EXTRA        uses the features of one extra
python features.py refusals         prints what each feature says when its extra is missing
"""

import contextlib
import io
import json
import re
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pandas as pd

import pyg_rec
from pyg_rec.cli import main

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
READ = {"time": "day", "event": "type", "target": "buy", "repeats": True, "items": "products.csv"}
# A feature that trains this many epochs before it notices a missing extra runs into the time limit.
ENDLESS = 10**6


def write_shop():
    """Each customer keeps to one of four kinds of product. Nobody has sku40 to sku43."""
    rows = [
        (f"c{user}", f"sku{(user + 4 * (day % 7)) % 40}", day, ("buy", "view")[day % 3 == 1])
        for user in range(60)
        for day in range(9)
    ]
    pd.DataFrame(rows, columns=["customer", "sku", "day", "type"]).to_csv("log.csv", index=False)
    titles = ["green tea", "plum jam", "rye bread", "goat cheese"] * 11
    products = {f"sku{n}": f"{title} number {n}" for n, title in enumerate(titles)}
    pd.Series(products, name="title").rename_axis("sku").to_csv("products.csv")


def read_shop():
    return pyg_rec.read_interactions("log.csv", **READ)


def command(line):
    """Run the command line in this process, and raise its error message if it fails."""
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            main(line.split())
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(errors.getvalue()) from None


def basics(recipe):
    settings = {"epochs": 2} if recipe == "auto" else {}
    model = pyg_rec.fit(read_shop(), recipe, **settings)
    lists = model.recommend(k=3)
    assert len(lists) == 60 * 3
    model.save("shop.rec")
    assert pyg_rec.load("shop.rec").recommend(k=3).equals(lists)
    command("recommend shop.rec -k 3 --out lists.csv")
    assert pd.read_csv("lists.csv")["item"].tolist() == lists["item"].tolist()


def write_workbook(epochs):
    command(f"compare log.csv --recipes mf --seeds 1 --epochs {epochs} --per-user users.xlsx")
    command("recommend ease.rec -k 3 --out lists.xlsx")
    assert Path("users.xlsx").read_bytes().startswith(b"PK")


def read_workbook(epochs):
    if not Path("lists.xlsx").exists():  # Nothing could write one, so this is how they start.
        Path("lists.xlsx").write_bytes(b"PK\x03\x04")
    assert pyg_rec.read_interactions("lists.xlsx")["user"].num_nodes == 60


def search_with_faiss(epochs):
    model = pyg_rec.fit(read_shop(), "mf", epochs=2)
    assert len(model.recommend(k=3, index="faiss")) == 60 * 3


def plot_a_comparison(epochs):
    command(f"compare log.csv --recipes mf --seeds 1 --epochs {epochs} --plot comparison.png")
    assert Path("comparison.png").read_bytes().startswith(b"\x89PNG")


def plot_a_backtest(epochs):
    command(f"backtest log.csv --time day --cuts 5 --recipes mf --epochs {epochs} --plot cuts.png")
    assert Path("cuts.png").read_bytes().startswith(b"\x89PNG")


def serve(epochs):
    words = sys.executable, "-m", "pyg_rec", "serve", "ease.rec", "--port", "0"
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while not (address := re.search(r"http://(127\.0\.0\.1:\d+)", log)):
                if not (line := server.stderr.readline()):
                    raise RuntimeError(log)
                log += line
            client, body = HTTPConnection(address[1]), json.dumps({"users": ["c1"], "k": 3})
            client.request("POST", "/recommend", body, {"Content-Type": "application/json"})
            assert len(json.load(client.getresponse())["results"]) == 3
        finally:
            server.kill()


def sample_subgraphs(epochs):
    sampler = pyg_rec.sampling.SubgraphSampler([3] * 3)
    model = pyg_rec.fit(read_shop(), "lightgcn", sampler=sampler, epochs=epochs)
    assert len(model.history) == epochs


def read_titles_by_meaning(epochs):
    model = pyg_rec.fit(read_shop(), "two-stage", text_model=TEXT_MODEL, epochs=epochs)
    model = model.update(items=pd.DataFrame({"sku": ["new"], "title": ["Cheddar"]}))
    assert "cheese" in model.similar_items("new", k=1, columns=["title"]).title[0]


def tune(epochs):
    tuned = pyg_rec.tune(read_shop(), "mf", {"lr": [0.01, 0.1]}, epochs=epochs)
    assert sorted(tuned.trials.lr) == [0.01, 0.1]


FEATURES = {
    "excel": [write_workbook, read_workbook],
    "faiss": [search_with_faiss],
    "plot": [plot_a_comparison, plot_a_backtest],
    "serve": [serve],
    "sparse": [sample_subgraphs],
    "text": [read_titles_by_meaning],
    "tune": [tune],
}


def use(extra):
    for feature in FEATURES[extra]:
        feature(epochs=2)


def refusals():
    def refusal(feature):
        try:
            feature(epochs=ENDLESS)
        except (ImportError, RuntimeError) as error:
            return str(error)
        return f"{feature.__name__} was not refused"

    print(json.dumps({extra: list(map(refusal, each)) for extra, each in FEATURES.items()}))


if __name__ == "__main__":
    assert "site-packages" in Path(pyg_rec.__file__).parts
    write_shop()
    pyg_rec.fit(pyg_rec.read_interactions("log.csv"), "ease", l2=1.0).save("ease.rec")
    {"basics": basics, "use": use, "refusals": refusals}[sys.argv[1]](*sys.argv[2:])
