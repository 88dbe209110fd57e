"""The ``pyg-rec`` command. Commands import torch only when they run, so ``--help`` is instant."""

from pyg_rec.cli.app import main

__all__ = ["main"]
