"""Each cell's next state [B, S]: its output, followed for an LSTM by the memory cell."""

from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from nmtflow.ops import private
from nmtflow.ops.dispatch import launch, use_kernels


@singledispatch
def next_state(given: Tensor, recurrent: Tensor, state: Tensor, cell: str) -> Tensor:
    """`given` and `recurrent` are the products of the cell's input and of its last output."""
    match cell:
        case "gru":
            return _gru(given, recurrent, state)
        case "lstm":
            return _lstm(given, recurrent, state)
        case "tanh":
            return (given + recurrent).tanh()
        case _:
            return (given + recurrent).relu()


def _gru(given: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    if state.is_cuda and (fused := private.operator("ops.aten._thnn_fused_gru_cell")):
        return fused(given, recurrent, state.contiguous())[0]
    if use_kernels(state):
        return _Gru.apply(given.contiguous(), recurrent, state.contiguous())
    given_reset, given_keep, given_new = given.chunk(3, 1)
    recurrent_reset, recurrent_keep, recurrent_new = recurrent.chunk(3, 1)
    reset = (given_reset + recurrent_reset).sigmoid()
    keep = (given_keep + recurrent_keep).sigmoid()
    new = torch.addcmul(given_new, reset, recurrent_new).tanh()
    return new.lerp(state, keep)


def _lstm(given: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    _, memory = state.chunk(2, 1)
    if state.is_cuda and (fused := private.operator("ops.aten._thnn_fused_lstm_cell")):
        output, memory, _ = fused(given, recurrent, memory.contiguous())
    else:
        write, keep, new, show = (given + recurrent).chunk(4, 1)
        memory = torch.addcmul(keep.sigmoid() * memory, write.sigmoid(), new.tanh())
        output = show.sigmoid() * memory.tanh()
    return torch.cat([output, memory], 1)


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
        from nmtflow.kernels import gru

        ctx.save_for_backward(given, recurrent, state)
        out = torch.empty_like(state)
        launch(gru.advance, given, recurrent, state, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        from nmtflow.kernels import gru

        gradients = tuple(torch.empty_like(tensor) for tensor in ctx.saved_tensors)
        launch(gru.advance_backward, *ctx.saved_tensors, gradient.contiguous(), *gradients)
        return gradients
