import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE

from tests.cli.shell import run
from tests.helpers import rng

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SKIPPED = ("# needs the dataset", *([] if WITH_TORCH_SPARSE else ["# needs the sparse extra"]))
SHOP_SCRIPT = "examples/shop_data.py"
# test_shop_page.py and test_research_page.py run these two, and check their results.
ORDINARY_PAGES = [page for page in PAGES if page.name not in ("shop.md", "research.md")]


def file_name(page):
    return page.name


def shell_lines(page):
    """The commands in the page's shell blocks, with continued lines joined."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return "".join(blocks).replace("\\\n", "").splitlines()


def python_blocks(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [block for block in blocks if not block.startswith(SKIPPED)]


def commands(page):
    """The page's `pyg-rec` lines on local files. A dataset would download; `serve` never ends."""
    lines = [line for line in shell_lines(page) if line.startswith("pyg-rec ")]
    split = [shlex.split(line, comments=True)[1:] for line in lines]
    return [words for words in split if "." in "".join(words[1:2]) and words[0] != "serve"]


@pytest.fixture
def shop(page, tmp_path, monkeypatch, own_registry):
    """A working folder with a few orders, and the example shop if the page names its script."""
    monkeypatch.chdir(tmp_path)
    if SHOP_SCRIPT in page.read_text("utf-8"):
        runpy.run_path(str(ROOT / SHOP_SCRIPT))["write_shop"](tmp_path)
    skus = torch.rand(30, 40, generator=rng()).argsort()[:, :8].tolist()
    rows = [
        (f"c{customer}", f"sku{sku}", pd.Timestamp("2024-01-10") + pd.Timedelta(days=9 * visit))
        for customer, bought in enumerate(skus)
        for visit, sku in enumerate(bought)
    ]
    orders = pd.DataFrame(rows, columns=["customer", "sku", "date"])
    is_late = orders.date == orders.date.max()
    orders[~is_late].to_csv("orders.csv", index=False)
    orders[is_late].to_csv("this-week.csv", index=False)
    orders[:5].set_axis(["session", "sku", "added"], axis=1).to_csv("baskets.csv", index=False)
    Path("in-stock.txt").write_text("sku1\nsku4\nsku9\n")
    Path("recalled.txt").write_text("sku9\n")


@pytest.mark.usefixtures("shop")
@pytest.mark.parametrize("page", list(filter(commands, ORDINARY_PAGES)), ids=file_name)
def test_a_pages_commands_run_in_order(page, capsys):
    for words in commands(page):
        brief = ["--epochs", "2"] * (words[0] in ("fit", "compare"))
        status, _, errors = run(capsys, *words, *brief)
        assert status == 0, f"{words}: {errors}"


@pytest.mark.usefixtures("shop")
@pytest.mark.parametrize("page", list(filter(python_blocks, ORDINARY_PAGES)), ids=file_name)
def test_a_pages_code_runs_in_order(page):
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(python_blocks(page), start=1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=file_name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`.*?`|\$.*?\$", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
