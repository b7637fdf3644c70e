"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter with simulated CUDA graphs."""

import pytest
import torch

from nmtflow.ops import private
from tests.gpu.helpers import CPU, DEVICE, SimulatedGraphPool

pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def gpu_code_paths(monkeypatch):
    monkeypatch.setattr("nmtflow.ops.dispatch.KERNEL_ROWS", 10**9)
    monkeypatch.setattr("nmtflow.ops.products._ONEDNN", False)
    monkeypatch.setattr(private, "_enabled", True)
    if DEVICE == CPU:
        for module in ("training.graphs", "decoding.static_search"):
            monkeypatch.setattr(f"nmtflow.{module}.GraphPool", SimulatedGraphPool)
        for module in ("training.parity_check", "decoding.gpu_search"):
            monkeypatch.setattr(f"nmtflow.{module}.supports_triton", lambda device: True)
        monkeypatch.setattr("nmtflow.decoding.gpu_search.get_total_memory", lambda device: 1 << 30)
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM has an opaque workspace
        # The interpreter's time grows with the number of programs.
        monkeypatch.setattr("nmtflow.ops.cuda.FILLER_PROGRAMS", 2)
        monkeypatch.setattr("nmtflow.decoding.static_search.MIN_GRAPH_SENTENCES", 1)
        monkeypatch.setattr("nmtflow.training.graphs.MIN_ROW_MULTIPLE", 16)
    torch.manual_seed(0)
