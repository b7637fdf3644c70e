"""Muon (Jordan et al., 2024): each matrix moves by its momentum, made nearly orthogonal.

This form is cheaper than the original. Rows are scaled to one length first, after which three Newton-Schulz steps do
the work of five, and a large matrix is orthogonalised in blocks of rows.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn, optim

MOMENTUM = 0.9
UPDATE_RMS = 0.186  # about AdamW's, so that one learning rate suits both
WHOLE_SIDE = 256  # a matrix with a side no longer than this is orthogonalised whole
BLOCK_ROWS = 128
_STEPS = 3
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_TINY = 1e-12


class Muon(optim.Optimizer):
    """Makes each of `weights` a view of a stack of equal blocks, so that a step takes a few operators per stack."""

    def __init__(self, weights: list[nn.Parameter], rate: float, decay: float, precision: torch.dtype) -> None:
        super().__init__(weights, {"lr": rate, "weight_decay": decay})
        self.precision = precision
        by_block_shape = defaultdict(list)
        for weight in weights:
            by_block_shape[_get_block_shape(*weight.shape)].append(weight)
        self.stacks: list[tuple[list[Any], Tensor, Tensor]] = []
        for block_shape, members in by_block_shape.items():
            values = torch.cat([weight.detach() for weight in members])
            momentum = torch.zeros_like(values)
            row_counts = [len(weight) for weight in members]
            for weight, rows, buffer in zip(members, values.split(row_counts), momentum.split(row_counts), strict=True):
                weight.data = rows
                self.state[weight]["momentum_buffer"] = buffer
            self.stacks.append((members, values.view(-1, *block_shape), momentum.view(-1, *block_shape)))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies into the stacks, where the base class would replace the views."""
        for index, state in state_dict["state"].items():
            self.state[self.param_groups[0]["params"][index]]["momentum_buffer"].copy_(state["momentum_buffer"])

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for members, values, momentum in self.stacks:
            rate = group["lr"] if isinstance(group["lr"], Tensor) else values.new_full((), group["lr"])
            gradient = torch.cat([weight.grad for weight in members]).view_as(values)
            momentum.lerp_(gradient, 1 - MOMENTUM)
            update = orthogonalised(gradient.lerp_(momentum, MOMENTUM).to(self.precision))  # Nesterov's momentum
            values.mul_(1 - rate * group["weight_decay"]).addcmul_(update, rate, value=-UPDATE_RMS)


def _is_transposed(rows: int, columns: int) -> bool:
    return columns < rows and columns <= WHOLE_SIDE


def _get_block_shape(rows: int, columns: int) -> tuple[int, int]:
    block_rows = max(count for count in range(1, BLOCK_ROWS + 1) if rows % count == 0)
    is_whole = rows <= WHOLE_SIDE or _is_transposed(rows, columns) or 2 * block_rows < BLOCK_ROWS
    return rows if is_whole else block_rows, columns


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of matrices with about equal singular values, and entries of mean square 1. Consumes its argument."""
    if _is_transposed(*matrices.shape[1:]):
        return orthogonalised(matrices.mT.contiguous()).mT
    block_rows, columns = _get_block_shape(*matrices.shape[1:])
    blocks = matrices.view(-1, block_rows, columns)
    blocks /= _norm(blocks, 2)
    for step in range(_STEPS):
        gram = blocks @ blocks.mT
        if step:
            polynomial = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
            polynomial.diagonal(dim1=1, dim2=2).add_(_LINEAR)
        else:
            square = gram @ gram
            scale = _norm(square, (1, 2)) ** -0.25  # the largest singular value must be at most 1; this bound is close
            polynomial = square.mul_(_QUINTIC * scale**5).addcmul_(gram, scale**3, value=_CUBIC)
            polynomial.diagonal(dim1=1, dim2=2).add_(scale[:, 0], alpha=_LINEAR)
        blocks = polynomial @ blocks
    blocks *= (block_rows * columns) ** 0.5 / _norm(blocks, (1, 2))
    return blocks.view(matrices.shape)


def _norm(blocks: Tensor, over: int | tuple[int, int]) -> Tensor:
    return torch.linalg.vector_norm(blocks, dim=over, keepdim=True).clamp(min=_TINY)
