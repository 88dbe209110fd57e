"""Ranks on loopback that stay up between jobs, since importing torch takes longer than a test."""

import multiprocessing
import os
import pickle
import socket
import traceback

import torch
import torch.distributed as dist

PRELOADED = multiprocessing.get_context("forkserver")
PRELOADED.set_forkserver_preload(["pyg_rec.api", "pytest", "torch._dynamo"])
_PATIENCE_SECONDS = 120
_INTERFACE = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
LOOPBACK = {"GLOO_SOCKET_IFNAME": _INTERFACE, "NCCL_SOCKET_IFNAME": _INTERFACE}


class Ranks:
    """Processes with the environment that torchrun would give them."""

    def __init__(self, size):
        self.size, self._pipes, self._processes = size, [], []
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach(), use_libuv=False
        )
        shared = LOOPBACK | {
            "WORLD_SIZE": str(size),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
        }
        for rank in range(size):
            ours, theirs = PRELOADED.Pipe()
            environment = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            process = PRELOADED.Process(target=_serve, args=(theirs, environment), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def outcomes(self, job, *args, **keywords):
        """From each rank: what ``job`` returned or raised there, or ``None`` if the rank died."""
        for pipe in self._pipes:
            pipe.send_bytes(pickle.dumps((job, args, keywords)))
        return [self._outcome(pipe) for pipe in self._pipes]

    def run(self, job, *args, **keywords):
        outcomes = self.outcomes(job, *args, **keywords)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return outcomes

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()

    def _outcome(self, pipe):
        if not pipe.poll(_PATIENCE_SECONDS):
            self.close()
            raise TimeoutError("the ranks hang")
        try:
            return pickle.loads(pipe.recv_bytes())
        except EOFError:
            return None


def rank():
    return int(os.environ.get("RANK", 0))


def _serve(pipe, environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    while True:
        job, args, keywords = pickle.loads(pipe.recv_bytes())
        try:
            outcome = job(*args, **keywords)
        except BaseException as error:
            error.add_note(traceback.format_exc())
            outcome = error
        pipe.send_bytes(pickle.dumps(outcome))
