"""The optimizer of a fit: by name, or from the user's class or function."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from pyg_rec._checks import check_choice

# A name, or what is called as ``optimizer(parameters, lr=lr)``.
OptimizerChoice = str | Callable[..., Optimizer]

DEFAULT_BETAS = (0.9, 0.999)
# All are element-wise, so the ranks of a distributed fit can train separate columns of a table.
_NAMED: dict[str, Callable[..., Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "sgd": partial(torch.optim.SGD, fused=True),
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
}
_ONE = torch.tensor(1.0)  # A plain number would be wrapped anew for each tensor.


def check_optimizer(choice: OptimizerChoice) -> None:
    if isinstance(choice, Optimizer):
        raise TypeError(
            "optimizer must be a name, a class or a partial, since each training run creates a new "
            f"one; pass optimizer=torch.optim.{type(choice).__name__}, and not an instance"
        )
    if not callable(choice):
        check_choice("optimizer", choice, _NAMED)
    elif "lr" in getattr(choice, "keywords", {}):
        raise ValueError("the optimizer's partial sets lr; pass lr= to fit instead")


def takes_option(choice: OptimizerChoice, name: str) -> bool:
    """Return whether the optimizer has this keyword, and no ``partial`` has set it."""
    factory = _NAMED[choice] if isinstance(choice, str) else choice
    with suppress(TypeError, ValueError):  # Not all callables have a signature.
        known = inspect.signature(factory).parameters
        return name in known and name not in getattr(factory, "keywords", {})
    return False


def make_optimizer(
    choice: OptimizerChoice, model: nn.Module, lr: float, options: Mapping[str, Any]
) -> Optimizer:
    """Make an optimizer of the model's parameters, with those ``options`` that it takes."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError(
            "the model has no parameter to train; at least one must have requires_grad=True"
        )
    if any(parameter.is_inference() for parameter in parameters):
        raise ValueError(
            "the model was built under torch.inference_mode(), so it cannot be trained; "
            "build it outside that context"
        )
    model.zero_grad()
    if choice == "adam" and not options.get("weight_decay"):
        return FusedAdam(parameters, lr, options.get("betas", DEFAULT_BETAS))
    offered = {**options, "model": model}
    keywords = {name: value for name, value in offered.items() if takes_option(choice, name)}
    factory = _NAMED[choice] if isinstance(choice, str) else choice
    optimizer = factory(parameters, lr=lr, **keywords)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must return a torch.optim.Optimizer, got {optimizer!r:.80}")
    own = set(model.parameters())
    if not all(own.issuperset(group["params"]) for group in optimizer.param_groups):
        raise ValueError(
            "the optimizer holds parameters of another model than the one being trained; in your "
            "optimizer function, build the groups from its parameters or model argument"
        )
    return optimizer


def needs_closure(optimizer: Optimizer) -> bool:
    """Return whether a step computes the loss itself, as often as it likes, as L-BFGS does."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def update_weights(optimizer: Optimizer) -> None:
    """Take a step along the dense gradients that the parameters hold."""
    if type(optimizer) is FusedAdam:
        optimizer.quick_step()
        return
    if isinstance(optimizer, torch.optim.SparseAdam):  # It updates only the rows with a gradient.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_sparse(1)
    optimizer.step()


class FusedAdam(torch.optim.Adam):
    """The same updates and ``state_dict`` as ``Adam(fused=True)``.

    On small batches, ``Adam.step`` spends three times as long sorting its tensors as updating them.
    Once every parameter has its state, this goes straight to the operator that it ends in.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        betas: tuple[float, float] = DEFAULT_BETAS,
    ) -> None:
        super().__init__(parameters, lr=lr, betas=(float(betas[0]), float(betas[1])), fused=True)
        kinds = {(p.device, p.dtype) for p in self.param_groups[0]["params"]}
        self._uniform = len(kinds) == 1

    def quick_step(self) -> None:
        (group,) = self.param_groups
        parameters = [p for p in group["params"] if p.grad is not None]
        states = [self.state[p] for p in parameters]
        if not (self._uniform and states and all(states)):
            self.step()
            return
        steps = [state["step"] for state in states]
        with torch.no_grad():
            if steps[0].is_cpu:
                torch._foreach_add_(steps, _ONE, alpha=1.0)
            else:
                torch._foreach_add_(steps, 1)
            torch._fused_adam_(
                parameters,
                [p.grad for p in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=0.0,
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
