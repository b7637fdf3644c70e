"""The processes that train together. Started by `torchrun` there are several; otherwise this one is alone."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from nmtflow.errors import NmtflowError
from nmtflow.hardware import pick_device
from nmtflow.training.settings import TrainSettings


def torchrun_command(settings: TrainSettings) -> list[str] | None:
    """How to start the processes that the settings ask for, unless this is one of them or one is enough."""
    if settings.processes * settings.machines == 1 or distributed.is_torchelastic_launched():
        return None
    if pick_device(settings.device).type == "cuda":
        _check_cards(settings.processes)
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={settings.processes}"]
    if settings.machines == 1:
        return [*command, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    host, _, port = settings.first_machine.rpartition(":")
    place = [f"--nnodes={settings.machines}", f"--node-rank={os.environ.get('NMTFLOW_MACHINE', 0)}"]
    return [*command, *place, f"--master-addr={host}", f"--master-port={port}"]


def is_writer() -> bool:
    return not distributed.is_torchelastic_launched() or os.environ["RANK"] == "0"


class ProcessGroup:
    def __init__(self, device: torch.device | None = None) -> None:
        """Without a `device`, the group has only this process."""
        self.rank = 0
        self.size = 1
        self.local_size = 1  # the processes on this machine
        if device and distributed.is_torchelastic_launched():
            self.local_size = int(os.environ["LOCAL_WORLD_SIZE"])
            if device.type == "cuda":
                _check_cards(self.local_size)
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            if not distributed.is_initialized():
                # Counts travel over gloo even on GPUs, so that sharing them never waits for a device.
                distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
            self.rank = distributed.get_rank()
            self.size = distributed.get_world_size()

    def sum(self, *values: float) -> list[float]:
        """Each value, summed over the processes."""
        if self.size == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(summed)
        return summed.tolist()

    def sum_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each of `tensors` by its sum over the processes."""
        for work in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
            work.wait()

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each of `tensors` by that of the first process."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor.detach(), 0)

    def broadcast[T](self, value: T) -> T:
        """The first process's value."""
        box: list[Any] = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


def _check_cards(processes: int) -> None:
    cards = torch.cuda.device_count()
    if processes > cards:
        raise NmtflowError(
            f"each of the {processes} processes needs a GPU, and this machine has {cards}: "
            f"set train.processes to {cards} (raise train.accumulate to keep the same update)"
        )
