"""Weights in the form that `nmtflow.kernels.int8_products` multiplies."""

import numpy as np
import torch
from torch import Tensor

from nmtflow.kernels.int8_products import BIASES, FIRST_SUMS, HEADER, OFFSET, PANEL, SCALES, pack
from nmtflow.kernels.simd import LANES
from nmtflow.ops.packing import round_up


def aligned(*shape: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """An empty array that starts on a cache line, which NumPy's own need not."""
    return torch.empty(shape, dtype=dtype).numpy()


class QuantisedMatrix:
    """A weight [Out, In] in int8, with a scale for each output."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        outputs, inputs = weight.shape
        self.nothing = outputs  # an extra output that is always minus infinity, to fill panels with
        self.rows = np.zeros((outputs + 1, HEADER + round_up(inputs, LANES) // 4), np.int32)
        weight = weight.detach()
        scales = weight.abs().amax(1).clamp(min=1e-30) / 127
        whole = (weight / scales[:, None]).round_()
        self.rows[:-1, HEADER:].view(np.int8)[:, :inputs] = whole.to(torch.int8).numpy()
        self.rows[:-1, FIRST_SUMS] = -OFFSET * whole.sum(1).int().numpy()
        floats = self.rows.view(np.float32)
        floats[:-1, SCALES] = scales.numpy()
        floats[:-1, BIASES] = 0 if bias is None else bias.detach().numpy()
        floats[self.nothing, BIASES] = -np.inf

    def filled(self, outputs: np.ndarray) -> np.ndarray:
        """Those outputs, then `nothing` up to a whole number of panels."""
        return np.concatenate([outputs, np.full(round_up(len(outputs), PANEL) - len(outputs), self.nothing)])

    def packed(self, outputs: np.ndarray | None = None) -> np.ndarray:
        """Panels for the given outputs, or for all."""
        chosen = self.filled(np.arange(self.nothing) if outputs is None else outputs)
        depth = self.rows.shape[1]
        panels = aligned(len(chosen) // PANEL, depth, PANEL, dtype=torch.int32)
        pack(self.rows, chosen, panels)
        return panels
