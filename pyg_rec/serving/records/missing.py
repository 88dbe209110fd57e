"""Stand-ins for the user's own code, which a file names and never holds."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor, nn


def name_of(code: object) -> str:
    """For messages and comparisons alone. It is never imported."""
    code = getattr(code, "func", code)
    return getattr(code, "__qualname__", type(code).__qualname__)


def not_supplied(role: str, name: str, keyword: str) -> ImportError:
    return ImportError(
        f"this needs the model's own {role}, {name}, and a model file holds no code; "
        f"supply it in Python with pyg_rec.load(path, {keyword}=...)"
    )


@dataclass(frozen=True)
class MissingFunction:
    setting: str
    name: str

    def __call__(self, *_: Any) -> NoReturn:
        raise not_supplied(self.setting, self.name, self.setting)


class MissingModule(nn.Module):
    """Keeps the weights of an encoder or a decoder, so that saving again loses nothing."""

    def __init__(
        self, role: str, name: str, weights: dict[str, Tensor], parameters: Collection[str]
    ) -> None:
        super().__init__()
        self.role, self.name = role, name
        for path, weight in weights.items():
            *parents, leaf = path.split(".")
            owner: nn.Module = self
            for parent in parents:
                if parent not in owner._modules:
                    owner._modules[parent] = nn.Module()
                owner = owner._modules[parent]  # type: ignore[assignment]
            if path in parameters:
                owner._parameters[leaf] = nn.Parameter(weight, requires_grad=False)
            else:
                owner._buffers[leaf] = weight

    def forward(self, *_: Any) -> NoReturn:
        raise not_supplied(self.role, self.name, "module")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"
