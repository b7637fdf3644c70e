"""A recurrent cell over whole sequences. T is time, B sequences, N packed rows and D features."""

import warnings
from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import torch
from torch import Tensor

from nmtflow.ops import private
from nmtflow.ops.dispatch import use_kernels
from nmtflow.ops.gates import next_state
from nmtflow.ops.packing import Packing
from nmtflow.ops.products import looped_linear
from nmtflow.ops.scan import scan

# Weights are cast for each call, so cuDNN's advice to keep them in one block does not apply.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")

_FUSED_LOOPS = {"gru": "gru", "lstm": "lstm", "tanh": "rnn_tanh", "irnn": "rnn_relu"}


class CellWeights(NamedTuple):
    cell: str
    input_weight: Tensor
    state_weight: Tensor
    input_bias: Tensor
    state_bias: Tensor

    @property
    def size(self) -> int:
        return self.state_weight.shape[1]

    @property
    def state_size(self) -> int:
        return 2 * self.size if self.cell == "lstm" else self.size

    def output(self, state: Tensor) -> Tensor:
        return state[..., : self.size] if self.cell == "lstm" else state

    def transition(self, precision: torch.dtype) -> Callable[[Tensor, Tensor], Tensor]:
        """A function from a state and the input's product to the next state."""
        recurrent = looped_linear(precision, self.state_weight, self.state_bias)
        return lambda state, given: next_state(given, recurrent(self.output(state)), state, self.cell)


def recur(inputs: Tensor, weights: CellWeights, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Inputs [T, B, D] -> outputs [T, B, size] and the last state."""
    state = inputs.new_zeros(inputs.shape[1], weights.state_size) if state is None else state.to(inputs.dtype)
    fused = private.operator(_FUSED_LOOPS[weights.cell])
    if not fused or (weights.cell == "gru" and use_kernels(state)):  # on a CPU, PyTorch fuses only the LSTM
        given = looped_linear(inputs.dtype, weights.input_weight, weights.input_bias)(inputs.flatten(0, 1))
        states = scan(weights.transition(inputs.dtype), given.unflatten(0, inputs.shape[:2]), state)
        return weights.output(states), states[-1]
    parts = [part.contiguous() for part in state[None].split(weights.size, 2)]
    outputs, *last = fused(
        inputs,
        parts if weights.cell == "lstm" else parts[0],
        [weight.to(inputs.dtype) for weight in weights[1:]],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return outputs, torch.cat(last, 2)[0]


@singledispatch
def recur_packed(rows: Tensor, weights: CellWeights, packing: Packing, reverse: bool = False) -> Tensor:
    """Inputs [N, D] -> outputs [N, size]. Each sentence starts from a state of zeros."""
    outputs, _ = recur(packing.pad(rows, reverse), weights)
    return packing.unpad(outputs, reverse)
