"""torch's fused Adam, with less Python around it."""

from collections.abc import Iterable

import torch
from torch import nn

_ONE = torch.tensor(1.0)  # A plain number would be wrapped anew for each tensor.


class FusedAdam(torch.optim.Adam):
    """The same updates and ``state_dict`` as ``Adam(fused=True)``.

    On small batches, ``Adam.step`` spends three times as long sorting its tensors as updating them.
    Once every parameter has its state, this goes straight to the operator that it ends in.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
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
