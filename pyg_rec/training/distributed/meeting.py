"""How the processes of one start find each other."""

from __future__ import annotations  # Some builds of torch have none of the types in `dist`.

import time
import uuid

import torch.distributed as dist


def meet() -> None:
    """As ``init_process_group("gloo")``, but it also works when torchrun restarts the job.

    torchrun keeps its store across restarts, with the addresses of the ranks that have died, and
    each machine counts restarts for itself. So the living ranks agree on a part of it that is new.
    """
    store, rank, size = next(dist.rendezvous("env://"))
    fresh = dist.PrefixStore(_new_name(dist.PrefixStore("pyg_rec", store), rank, size), store)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size)


def _new_name(store: dist.Store, rank: int, size: int) -> str:
    """Rank 0's random name. Another rank asks for it under its own, so no old answer can fit."""
    name = uuid.uuid4().hex
    if rank:
        store.set(f"question/{rank}", name)
        name = store.get(f"answer/{name}").decode()
        store.set(f"heard/{name}/{rank}", "")
        return name
    for other in range(1, size):
        while not store.check([f"heard/{name}/{other}"]):
            store.set(f"answer/{store.get(f'question/{other}').decode()}", name)
            time.sleep(0.01)
    return name
