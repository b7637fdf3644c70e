"""Measures the two numbers from which the recipe estimates this machine's training time."""

import time
from collections.abc import Callable

import torch

from nmtflow.hardware import pick_device
from nmtflow.ops.graphs import GraphPool
from nmtflow.ops.products import product
from nmtflow.training.settings import TrainSettings
from nmtflow.training.trainer import pick_precision

_TRIAL_COUNT = 100  # the best of many short trials is the same on a busy machine as on an idle one
_CPU_SIDE = 512
_GPU_SIDE = 4096
_GRAPH_KERNELS = 500


def measure_machine(settings: TrainSettings) -> dict[str, float]:
    """Returns `recipe.gflops` and, for a GPU, `recipe.launch_microseconds`."""
    device = pick_device("cpu" if settings.device == "cpu" else "auto")  # a project may be made for another machine
    side = _CPU_SIDE if device.type == "cpu" else _GPU_SIDE
    matrix = torch.ones(side, side, dtype=pick_precision(settings.precision, device), device=device)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        gflops = 2 * side**3 / _measure_min_seconds(lambda: product(matrix, matrix)[0, 0]) / 1e9
    finally:
        torch.set_num_threads(thread_count)
    if device.type == "cpu":  # a small model's products are too short to share well among threads
        measured = {"gflops": gflops * min(thread_count**0.85, 2 * thread_count**0.5)}
    else:
        measured = {"gflops": gflops, "launch_microseconds": 1e6 * _measure_launch_seconds(device)}
    return {name: float(f"{value:.2g}") for name, value in measured.items()}


def _measure_launch_seconds(device: torch.device) -> float:
    """Returns the time of a kernel that does next to nothing, inside a CUDA graph."""
    counter = torch.zeros((), device=device).add_(1)
    replay = GraphPool().capture(lambda: [counter.add_(1) for _ in range(_GRAPH_KERNELS)])

    def run_graph() -> torch.Tensor:
        replay()
        return counter

    return _measure_min_seconds(run_graph) / _GRAPH_KERNELS


def _measure_min_seconds(compute_scalar: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(_TRIAL_COUNT):
        start = time.perf_counter()
        compute_scalar().item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    return min(times)
