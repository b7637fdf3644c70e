"""One recurrent layer of any cell. T is time, B sentences and D features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nmtflow import ops
from nmtflow.models.layers import modules
from nmtflow.models.settings import Cell

_GATES = {"gru": 3, "lstm": 4, "tanh": 1, "irnn": 1}


class Recurrent(nn.Module):
    """Its state is one tensor [B, state_size]: the output, followed for an LSTM by the memory cell."""

    def __init__(self, cell: Cell, input_size: int, size: int) -> None:
        super().__init__()
        self.cell = cell
        rows = _GATES[cell] * size
        bound = size**-0.5
        self.input_weight = nn.Parameter(torch.empty(rows, input_size).uniform_(-bound, bound))
        self.state_weight = nn.Parameter(torch.empty(rows, size).uniform_(-bound, bound))
        self.input_bias = nn.Parameter(torch.zeros(rows))
        self.state_bias = nn.Parameter(torch.zeros(rows))
        self.state_size = self.weights.state_size
        with torch.no_grad():
            if cell == "irnn":  # Le et al. (2015)
                self.state_weight.copy_(torch.eye(size))
                self.input_weight.mul_(0.1)
            elif cell != "tanh":  # the gate that keeps the old state starts open
                self.state_bias[size : 2 * size] = 1

    @property
    def weights(self) -> ops.CellWeights:
        return ops.CellWeights(self.cell, self.input_weight, self.state_weight, self.input_bias, self.state_bias)

    def forward(self, inputs: Tensor, state: Tensor | None = None, weight_dropout: float = 0) -> tuple[Tensor, Tensor]:
        """Inputs [T, B, D] -> outputs [T, B, size] and the last state."""
        state_weight = ops.dropout(self.state_weight.to(inputs.dtype), weight_dropout)  # Merity et al. (2018)
        return ops.recur(inputs, self.weights._replace(state_weight=state_weight), state)

    def stepper(self, precision: torch.dtype = torch.float32) -> Callable[[Tensor, Tensor], Tensor]:
        """A function from state and input [B, D] to the next state, as `scan` takes it."""
        given = ops.looped_linear(precision, self.input_weight, self.input_bias)
        transition = self.weights.transition(precision)
        return lambda state, inputs: transition(state, given(inputs))

    def output(self, state: Tensor) -> Tensor:
        return self.weights.output(state)


def stack(cell: Cell, input_size: int, size: int, layers: int) -> list[Recurrent]:
    return modules(Recurrent(cell, size if layer else input_size, size) for layer in range(layers))
