"""For `device="auto"`: chooses the CPU or the GPU for each request, from estimates of their times."""

import copy
import threading
from dataclasses import dataclass, field

import numpy as np
import torch

from nmtflow.hardware import pick_device
from nmtflow.models.decoder import Decoder

# Estimates: a wrong one costs at most about the start-up time.
GPU_STARTUP_SECONDS = 3.0
GPU_STEP_SECONDS = 4e-4
GPU_HOST_SEARCH_STEP_SECONDS = 4e-3
CPU_WEIGHTS_PER_SECOND = 2e10  # read by one step of one sentence
CPU_PRODUCTS_PER_SECOND = 1.5e11  # int8 multiply-adds of one core
FP32_SLOWDOWN = 4


@dataclass
class DevicePlacement:
    """Starts the GPU once the time that it would have saved so far exceeds its start-up time."""

    cpu_decoder: Decoder
    _saved_seconds: float = 0.0
    _gpu_decoder: Decoder | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._weight_count = sum(weight.numel() for weight in self.cpu_decoder.parameters())

    def select_decoder(self, lengths: np.ndarray, width: int, is_int8: bool, uses_host_search: bool) -> Decoder:
        """Returns the decoder for `width` hypotheses of sentences with these token counts.

        If `uses_host_search`, earlier requests do not count, so that a seed always gives the same sample.
        """
        step_count = int(lengths.max(initial=0))
        product_seconds = int(lengths.sum()) * width / CPU_PRODUCTS_PER_SECOND / torch.get_num_threads() ** 0.85
        cpu_seconds = self._weight_count * max(step_count / CPU_WEIGHTS_PER_SECOND, product_seconds)
        gpu_seconds = step_count * (GPU_HOST_SEARCH_STEP_SECONDS if uses_host_search else GPU_STEP_SECONDS)
        saved_seconds = cpu_seconds * (1 if is_int8 else FP32_SLOWDOWN) - gpu_seconds
        with self._lock:
            self._saved_seconds += max(saved_seconds, 0)
            total_seconds = saved_seconds if uses_host_search else self._saved_seconds
            if saved_seconds <= 0 or total_seconds < GPU_STARTUP_SECONDS:
                return self.cpu_decoder
            if self._gpu_decoder is None:
                device = pick_device("auto")
                self._gpu_decoder = (
                    self.cpu_decoder if device.type == "cpu" else copy.deepcopy(self.cpu_decoder).to(device)
                )
            return self._gpu_decoder
