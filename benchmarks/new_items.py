"""New items on CiteULike-a, new users on MovieLens-1M, and growth with the catalogue, at k = 20.

LightFM runs beside them if it is installed, with its settings chosen on validation. Each size of
catalogue gets a fresh process, whose peak is its whole resident memory, on Linux.
"""

import importlib.util
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report
from benchmarks.reading import resident_mib
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import EDGE, ITEM, USER, positive_pairs
from pyg_rec.data.ids import IdMap
from pyg_rec.data.matrices import pair_matrix, seen_matrix
from pyg_rec.datasets import CiteULike, MovieLens
from pyg_rec.transforms import ColdStartSplit

K = 20
METRICS = f"recall@{K}", f"ndcg@{K}"
PARTS = "items", "users", "growth"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
HAS_LIGHTFM = importlib.util.find_spec("lightfm") is not None
LIGHTFM_GRIDS = {
    ITEM: {"no_components": (64, 128), "item_alpha": (1e-6, 3e-5), "epochs": (5, 10, 20, 30)},
    USER: {"no_components": (16, 64), "user_alpha": (1e-6,), "epochs": (2, 5, 10)},
}

Splits = tuple[HeteroData, HeteroData, HeteroData]


def shop(num_items: int) -> HeteroData:
    """Titles of eight words, half of them their topic's, and ten interactions for each item."""
    draw, num_topics, num_users = np.random.default_rng(0), num_items // 50, num_items // 2
    topics = np.arange(num_items) % num_topics
    own = 20 * topics[:, None] + draw.integers(20, size=(num_items, 4))
    words = np.hstack([own + 50_000, draw.zipf(1.2, (num_items, 4)) % 50_000])
    spelled = np.array([draw.bytes(4).hex() for _ in range(words.max() + 1)])[words]
    items = pd.DataFrame({"item": range(num_items), "title": map(" ".join, spelled.tolist())})
    users = pd.DataFrame({"user": range(num_users), "segment": np.arange(num_users) % num_topics})
    buyers = draw.integers(num_users, size=10 * num_items)
    bought = buyers % num_topics + num_topics * draw.integers(50, size=len(buyers))
    rows = pd.DataFrame({"user": buyers, "item": bought})
    return pyg_rec.read_interactions(rows, items=items, users=users, verbose=False)


def measured(lists: object, held_out: HeteroData, **options: object) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*figures are those of its .* new users")
        metrics = pyg_rec.evaluate(lists, held_out, K, **options)
    return {name: metrics[name] for name in METRICS}


def our_row(splits: Splits, on: int, among: list | None, recipe: str, **settings: object) -> dict:
    start = time.process_time()
    model = pyg_rec.fit(splits[0], recipe, progress=False, **settings)
    row = {"cpu seconds": time.process_time() - start}
    chosen = {key: v for key, v in model.recipe.settings().items() if key != "text_model"}
    options = {} if among is None else {"items": among}
    return measured(model, splits[on], **options) | row | {"settings": str(chosen)}


def lightfm_rows(
    splits: Splits, on: int, among: list | None, side: str, seeds: list[int], quick: bool
) -> Iterator[dict]:
    """WARP, with the new side known by its features alone, as suits nodes with no interactions."""
    from lightfm import LightFM

    train, table = splits[0], Attributes.of(splits[0], side)
    if side == ITEM:
        words = TfidfVectorizer(sublinear_tf=True, min_df=2, stop_words="english")
        features = words.fit_transform(table.column("title").fillna(""))
    else:
        columns = table.table.select(list(table.roles)).to_pandas().astype(str)
        features = normalize(OneHotEncoder().fit_transform(columns), "l1")
    given = {f"{side}_features": csr_matrix(features, dtype=np.float32)}
    interactions = csr_matrix(seen_matrix(train).to_scipy())
    user_ids, item_ids = (IdMap.of(train, one).ids for one in (USER, ITEM))
    items = np.arange(len(item_ids)) if among is None else item_ids.get_indexer(among)

    def measure_lightfm(model: LightFM, held_out: HeteroData) -> dict[str, float]:
        users = positive_pairs(held_out)[0].unique().numpy()
        z_user = model.get_user_representations(given.get("user_features"))[1][users]
        bias, z_item = model.get_item_representations(given.get("item_features"))
        scores = z_user @ z_item[items].T + bias[items]
        seen = pair_matrix(held_out[EDGE].edge_index, interactions.shape).to_scipy()
        scores[seen[users][:, items].nonzero()] = -np.inf
        best = np.argpartition(-scores, min(K, len(items) - 1))[:, :K]
        lists = {
            "user": user_ids[users].repeat(best.shape[1]),
            "item": item_ids[items[best].ravel()],
        }
        lists["score"] = np.take_along_axis(scores, best, 1).ravel()
        return measured(pd.DataFrame(lists).query("score > -inf"), held_out, train=train)

    def trained(settings: dict, stops: tuple[int, ...], seed: int) -> Iterator[LightFM]:
        model = LightFM(loss="warp", max_sampled=30, random_state=seed, **settings)
        for epochs in np.diff([0, *stops]).tolist():
            yield model.fit_partial(interactions, epochs=epochs, **given)

    grid, trials = dict(LIGHTFM_GRIDS[side]), []
    stops = grid.pop("epochs")[: 1 if quick else None]
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        for epochs, model in zip(stops, trained(settings, stops, seeds[0]), strict=True):
            trials.append((measure_lightfm(model, splits[1])[METRICS[1]], epochs, settings))
            print("LightFM on validation:", trials[-1], flush=True)
    _, epochs, settings = max(trials, key=lambda trial: trial[0])
    for seed in seeds:
        start = time.process_time()
        (model,) = trained(settings, (epochs,), seed)
        row = {"cpu seconds": time.process_time() - start, "settings": f"{settings}, {epochs}"}
        yield {"model": "LightFM", "seed": seed} | measure_lightfm(model, splits[on]) | row


def item_rows(args) -> Iterator[dict]:
    """Only the new items are ranked. The first fit with a text model also encodes the titles."""
    if args.quick:
        splits = ColdStartSplit()(shop(200))
        new = np.concatenate([positive_pairs(part)[1] for part in splits[1:]])
        among = IdMap.of(splits[0], ITEM).ids[np.unique(new)].tolist()
    else:
        splits, among = (dataset := CiteULike()).splits(), dataset.cold_items
    for text_model in [None, args.text_model] if args.text_model and not args.quick else [None]:
        for seed in args.seeds:
            row = our_row(splits, args.on, among, "content", seed=seed, text_model=text_model)
            yield {"model": f"content, {text_model or 'no download'}", "seed": seed} | row
    if HAS_LIGHTFM:
        yield from lightfm_rows(splits, args.on, among, ITEM, args.seeds, args.quick)


def user_rows(args) -> Iterator[dict]:
    """A seed draws the held-out users. No setting of ``content`` bears on their lists."""
    graph = shop(200) if args.quick else MovieLens("1m", features=True)[0]
    for seed in args.seeds:
        splits = ColdStartSplit(USER, seed=seed)(graph)
        yield {"model": "popularity", "seed": seed} | our_row(splits, args.on, None, "popularity")
        row = our_row(splits, args.on, None, "content", l2=2.0, hop_weight=0.9)
        yield {"model": "content", "seed": seed} | row
        if HAS_LIGHTFM:
            yield from lightfm_rows(splits, args.on, None, USER, [seed], args.quick)


def growth_row(num_items: int) -> dict[str, float]:
    def timed(name: str, call: Callable[[], object]) -> object:
        start = time.process_time()
        result = call()
        row[name] = time.process_time() - start
        return result

    row: dict[str, float] = {"items": num_items}
    pyg_rec.fit(shop(200), "content", progress=False).recommend()  # Imports and compiles.
    graph, settled = shop(num_items), {"l2": 2.0, "hop_weight": 0.9, "progress": False}
    model = timed("fit", lambda: pyg_rec.fit(graph.clone(), "content", **settled))
    timed("1,000 lists", lambda: model.recommend(model.user_ids[:1000], K))
    news = pd.DataFrame({"item": num_items + np.arange(100), "title": "new arrival"})
    timed("update", lambda: model.update(items=news, progress=False))
    timed("fit with validation", lambda: pyg_rec.fit(graph, "content", progress=False))
    return row | {"peak GiB": resident_mib("VmHWM") / 1024}


def growth_rows(args) -> Iterator[dict]:
    """Times are CPU seconds."""
    if args.quick:
        yield growth_row(500)
        return
    for size in args.sizes:
        command = [sys.executable, "-m", "benchmarks.new_items", "--one-size", str(size)]
        yield json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--on", choices=("val", "test"), default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--text-model", default=MINILM, help="'' for none")
    parser.add_argument("--sizes", nargs="+", type=int, default=[25_000, 50_000, 100_000, 200_000])
    parser.add_argument("--one-size", type=int, help="measure growth at this size, as JSON")
    args = parser.parse_args()
    if args.one_size:
        print(json.dumps(growth_row(args.one_size)))
        return
    args.on, args.seeds = 1 + (args.on == "test"), args.seeds[: 1 if args.quick else None]
    for part in args.parts:
        rows = {"items": item_rows, "users": user_rows, "growth": growth_rows}[part](args)
        table = pd.DataFrame(list(rows))
        report(args.out, f"new-{part}" if part != "growth" else "content-growth", table)
        if "model" in table:
            print(table.groupby("model")[list(METRICS)].agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
