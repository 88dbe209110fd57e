"""Build the API reference from the docstrings, into the folder named. A warning is an error."""

import sys
import warnings
from pathlib import Path

import pdoc

import pyg_rec

# pdoc reads a module's dict, which lacks the names that load on first use.
vars(pyg_rec).update({name: getattr(pyg_rec, name) for name in pyg_rec.__all__})

warnings.filterwarnings("error", module="pdoc")
pdoc.render.configure(docformat="google", math=True)
subpackages = [f"pyg_rec.{name}" for name in pyg_rec._SUBPACKAGES]
pdoc.pdoc("pyg_rec", *subpackages, output_directory=Path(sys.argv[1]))
