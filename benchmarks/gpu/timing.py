"""Timing and profiling of asynchronous work."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.profiler import DeviceType, profile

from nmtflow.hardware import pick_device

DEVICE = pick_device()
PROFILE_ROWS = 25


def time_calls(function: Callable[[Any], Any], arguments: Iterable[Any]) -> float:
    """Returns the seconds until the device has finished a call of `function` for each of `arguments`."""
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    for argument in arguments:
        function(argument)
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start


def print_profile(title: str, function: Callable[[Any], Any], arguments: list[Any]) -> None:
    """Prints the mean time and launches per call of the costliest kernels; on a CPU, of its operators."""
    with profile() as profiler:
        seconds = time_calls(function, arguments)
    events = profiler.key_averages()
    kernels = [(event.device_time_total, event) for event in events if event.device_type == DeviceType.CUDA]
    rows = sorted(kernels or [(event.self_cpu_time_total, event) for event in events], key=lambda row: -row[0])
    count = len(arguments)
    busy_ms, launch_count = sum(row[0] for row in rows) / count / 1e3, sum(event.count for _, event in rows) / count
    print(f"{title}: {1e3 * seconds / count:.2f} ms, {busy_ms:.2f} ms in {launch_count:.0f} kernels", file=sys.stderr)
    for microseconds, event in rows[:PROFILE_ROWS]:
        name = event.key.replace("void ", "").replace("at::native::", "").replace("(anonymous namespace)::", "")
        print(f"{microseconds / count / 1e3:9.3f} ms {event.count / count:7.1f}  {name[:110]}", file=sys.stderr)
