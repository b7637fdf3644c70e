"""The output layer and its loss, computed together a few rows at a time. N is rows and V the vocabulary."""

from typing import Any

import torch
from torch import Tensor

from nmtflow.ops.dispatch import get_triton_ops, launch, per_thread, use_kernels
from nmtflow.ops.packing import ROW_MULTIPLE, round_up
from nmtflow.ops.products import cast_output_weight, product
from nmtflow.tokens import PAD

CPU_CHUNK_ROWS = 512  # whose logits are held at once
GPU_CHUNK_LOGITS = 1 << 27
TRITON_CHUNK_LOGITS = 1 << 30  # the kernel works in place, without fp32 copies


def output_loss(
    hidden: Tensor, weight: Tensor, labels: Tensor, smoothing: float = 0.0, frozen: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy with smoothing, and each row's plain one. Rows labelled PAD count for nothing.

    If the output layer's first rows do not learn, give them as `frozen`, and the others as `weight`.
    """
    return _OutputLoss.apply(hidden.contiguous(), weight, frozen, labels, float(smoothing), torch.is_grad_enabled())


class _OutputLoss(torch.autograd.Function):
    """Gradients are taken in the forward pass, while each chunk's logits are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, frozen: Tensor | None, labels: Tensor, smoothing: float, learns: bool
    ) -> Any:
        whole = weight if frozen is None else torch.cat([frozen.to(hidden.dtype), weight.to(hidden.dtype)])
        vocab_size, cast = len(whole), cast_output_weight(whole, hidden.dtype)
        max_logits = TRITON_CHUNK_LOGITS if get_triton_ops() else GPU_CHUNK_LOGITS
        rows = CPU_CHUNK_ROWS if hidden.is_cpu else round_up(max_logits // len(cast), ROW_MULTIPLE)
        losses = []
        d_hidden = []
        d_weight = None
        for chunk, chunk_labels in zip(hidden.split(rows), labels.split(rows), strict=True):
            loss, d_logits = _softmax_loss(product(chunk, cast.T), chunk_labels, smoothing, vocab_size)
            losses.append(loss)
            if learns:
                d_hidden.append(product(d_logits, cast))
                part = product(d_logits.T[vocab_size - len(weight) :], chunk)[: len(weight)]
                d_weight = part.to(weight.dtype) if d_weight is None else d_weight.add_(part)
        if learns:
            ctx.save_for_backward(torch.cat(d_hidden), d_weight)
        smoothed, plain = torch.cat(losses).unbind(1)
        ctx.mark_non_differentiable(plain)
        return smoothed.sum(), plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> Any:
        d_hidden, d_weight = ctx.saved_tensors
        return d_hidden * scale, d_weight * scale, None, None, None, None


def _softmax_loss(logits: Tensor, labels: Tensor, smoothing: float, vocab_size: int) -> tuple[Tensor, Tensor]:
    """Each row's smoothed and plain loss [N, 2], and the gradient of the smoothed one. Consumes `logits`."""
    if cuda := get_triton_ops():
        return cuda.compute_cross_entropy(logits, labels, smoothing, vocab_size), logits
    if use_kernels(logits):
        from nmtflow.kernels import rowwise

        losses = torch.empty(len(logits), 2, dtype=torch.promote_types(logits.dtype, torch.float32))
        launch(rowwise.cross_entropy, logits, labels, PAD, smoothing, losses, per_thread(logits, logits.shape[1]))
        return losses, logits
    return _plain_softmax_loss(logits, labels[:, None], smoothing)


def _plain_softmax_loss(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    log_probabilities = logits.log_softmax(1, torch.promote_types(logits.dtype, torch.float32))
    plain = -log_probabilities.gather(1, labels)
    smoothed = (1 - smoothing) * plain - smoothing * log_probabilities.mean(1, keepdim=True)
    counted = (labels != PAD).to(plain.dtype)
    floor = smoothing / logits.shape[1]  # the smoothed target's share for each token
    gradient = log_probabilities.exp_().sub_(floor).mul_(counted).to(logits.dtype)
    at_labels = (torch.expm1(-plain) + (smoothing - floor)) * counted
    return torch.cat([smoothed, plain], 1) * counted, gradient.scatter_(1, labels, at_labels.to(logits.dtype))
