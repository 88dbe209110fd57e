"""Run the command line in this process."""

import pandas as pd
import pytest

from pyg_rec.cli.app import main
from pyg_rec.data import EDGE


def run(capsys, *args):
    """(exit status, standard output, standard error)."""
    with pytest.raises(SystemExit) as ended:
        main([str(arg) for arg in args])
    return ended.value.code, *capsys.readouterr()


def write_table(path, graph, key="edge_index"):
    users, items = graph[EDGE][key].tolist()
    frame = pd.DataFrame({"user": [f"u{n}" for n in users], "item": [f"i{n}" for n in items]})
    frame.to_csv(path, index=False)
    return path
