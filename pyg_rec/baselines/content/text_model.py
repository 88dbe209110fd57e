"""Load a pretrained sentence encoder, without running its code or unpickling its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_rec._extras import missing_extra
from pyg_rec._random import seeded

_DOWNLOADED = ["*.json", "*.txt", "*.model", "*.safetensors"]


class TextModel:
    """``name`` is a folder, or a name on the Hugging Face Hub. It is loaded on first use."""

    def __init__(self, name: str, device: torch.device, progress: bool) -> None:
        self.name, self._device, self._progress = name, device, progress
        self._model: Any = None

    def __call__(self, texts: list[str]) -> Tensor:
        """Return a unit vector for each text, on the CPU."""
        self._model = self._model or self._load()
        vectors = self._model.encode(
            texts, batch_size=64, normalize_embeddings=True, show_progress_bar=self._progress
        )
        return torch.from_numpy(vectors).float()

    def _load(self) -> Any:
        try:
            from huggingface_hub import snapshot_download
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise missing_extra("text", "text_model") from error
        try:
            with _no_progress_bars(not self._progress), seeded(0):
                folder = Path(self.name).expanduser()
                if not folder.is_dir():
                    folder = Path(snapshot_download(self.name, allow_patterns=_DOWNLOADED))
                _refuse_pickles(folder)
                return SentenceTransformer(
                    str(folder),
                    device=str(self._device),
                    trust_remote_code=False,
                    model_kwargs={"use_safetensors": True},
                )
        except Exception as error:  # The hub's client and each kind of model raise their own.
            raise ValueError(
                f"cannot load text_model {self.name!r}. It must be a folder, or a name "
                "on the Hugging Face Hub, of a sentence-transformers model with safetensors "
                f"weights and no code of its own. The cause was: {error}"
            ) from error


def _refuse_pickles(folder: Path) -> None:
    """``use_safetensors`` reaches only the transformer, and not the layers that follow it."""
    for path in folder.rglob("pytorch_model.bin"):
        if not path.with_name("model.safetensors").exists():
            raise ValueError(
                f"{path} is a pickle, which is unsafe to load, and its folder has no "
                "model.safetensors"
            )


@contextmanager
def _no_progress_bars(wanted: bool) -> Iterator[None]:
    from transformers.utils import logging

    hidden = wanted and logging.is_progress_bar_enabled()
    if hidden:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if hidden:
            logging.enable_progress_bar()
