"""A training step as CUDA graphs: one forward and backward pass for each shape of batch, and the optimizers' update."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from nmtflow.batching.batches import Batch
from nmtflow.hardware import copy_to_device
from nmtflow.models.base import DeviceBatch, EncoderDecoder
from nmtflow.models.language_model import RecurrentLanguageModel
from nmtflow.models.layers import cast_hidden_matrices
from nmtflow.ops import private
from nmtflow.ops.dispatch import enable_triton
from nmtflow.ops.graphs import GraphPool, Replay
from nmtflow.ops.packing import ROW_MULTIPLE, DeviceIds, round_up, round_up_geometrically
from nmtflow.tokens import PAD
from nmtflow.training.loss import Loss

MAX_GRAPHS = 512
MIN_ROW_MULTIPLE = 256
GraphableModel = EncoderDecoder | RecurrentLanguageModel
BatchShape = tuple[int, int, int, int, int]  # sentences, source width, source rows, target width, target rows


@dataclass
class _CapturedPass:
    batch: DeviceBatch
    carried: Tensor | None  # a language model's recurrent state, which the pass reads and then overwrites
    replay: Replay = field(init=False)


class CudaGraphRunner:
    """Graphs share their temporary memory, so every tensor that outlives a replay is allocated here, outside it."""

    def __init__(self, model: GraphableModel, loss: Loss, precision: torch.dtype, uses_triton: bool) -> None:
        self.model = model
        self.loss = loss
        self.precision = precision
        self.uses_triton = uses_triton
        self._cast_model = cast_hidden_matrices(model, precision)
        self._cast_weights = list(self._cast_model.parameters())
        weights = list(model.parameters())
        sizes = [round_up(weight.numel(), ROW_MULTIPLE) for weight in weights]  # aligned for vectorized kernels
        self.gradient = weights[0].new_zeros(sum(sizes))
        parts = zip(weights, self.gradient.split(sizes), strict=True)
        self._gradients = {weight: part[: weight.numel()].view_as(weight) for weight, part in parts}
        self._cast_pairs = [pair for pair in zip(self._cast_weights, weights, strict=True) if pair[0] is not pair[1]]
        self._scale, self._reported_loss, self._gradient_norm = (weights[0].new_zeros(()) for _ in range(3))
        self._has_updated = False
        self.reset()

    def reset(self) -> None:
        """Frees every graph and its memory."""
        self.passes: OrderedDict[BatchShape, _CapturedPass] = OrderedDict()
        self._replay_update: Replay | None = None
        self._pool = GraphPool()

    def compute_gradients(
        self, batches: Sequence[Batch], scale: Tensor | float, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Sets the weights' `grad` to the gradient of `scale` times the batches' loss.

        Returns the summed loss without smoothing, and the recurrent state after the last batch.
        """
        self._scale.fill_(scale)
        with torch.no_grad():
            _copy_all(self._cast_pairs)
        losses = []
        for index, batch in enumerate(batches):
            accumulated = self.gradient.clone() if index else None
            carried = self._replay_pass(batch, carried)
            losses.append(self._reported_loss.clone())
            if accumulated is not None:
                self.gradient += accumulated
        if next(iter(self._gradients)).grad is None:
            for weight, gradient in self._gradients.items():
                weight.grad = gradient
        return sum(losses[1:], losses[0]), carried

    def apply_update(self, update: Callable[[], Tensor]) -> Tensor:
        """Runs `update`, which must be the same function at every call, and returns the gradient norm that it does."""

        def run_update() -> None:
            self._gradient_norm.copy_(update())

        if self._has_updated:
            self._replay_update = self._replay_update or self._pool.capture(run_update)
            self._replay_update()
        else:  # the first update creates the optimizers' state, which a replay must not reset
            run_update()
            self._has_updated = True
        return self._gradient_norm.clone()

    def _replay_pass(self, batch: Batch, carried: Tensor | None) -> Tensor | None:
        if isinstance(self.model, RecurrentLanguageModel):  # padding would change the carried state
            shape = len(batch.target), 0, 0, batch.target.shape[1], 0
        else:
            shape = round_up_shape(batch, self.model.computes_padding or not self.uses_triton)
        captured = self.passes.get(shape) or self._capture_pass(shape, batch)
        self.passes.move_to_end(shape)
        upload_batch(batch, captured.batch)
        if captured.carried is None:
            captured.replay()
            return None
        if batch.continues and carried is not None and carried.shape == captured.carried.shape:
            captured.carried.copy_(carried)
        else:
            captured.carried.zero_()
        captured.replay()
        return captured.carried.clone()

    def _capture_pass(self, shape: BatchShape, batch: Batch) -> _CapturedPass:
        sentence_count, source_width, source_rows, target_width, target_rows = shape
        source, target = (
            self.gradient.new_empty(sentence_count, width, dtype=torch.int64) for width in (source_width, target_width)
        )
        carried = None
        if isinstance(self.model, RecurrentLanguageModel):
            layers = self.model.layers
            carried = self.gradient.new_zeros(len(layers), sentence_count, layers[0].state_size, dtype=self.precision)
        captured = _CapturedPass(
            DeviceBatch(DeviceIds(source, source_rows), DeviceIds(target, target_rows), True), carried
        )
        upload_batch(batch, captured.batch)
        if not self.passes:
            self._pool.warm_up(lambda: self._run_pass(captured))
            torch.cuda.empty_cache()  # the graphs cannot use the memory that the warm-up left in the allocator's cache
        captured.replay = self._pool.capture(lambda: self._run_pass(captured))
        if len(self.passes) == MAX_GRAPHS:
            self.passes.popitem(last=False)
        self.passes[shape] = captured
        return captured

    def _run_pass(self, captured: _CapturedPass) -> None:
        with enable_triton(self.uses_triton):
            model = self._cast_model.train(self.model.training)
            losses = self.loss(model, captured.batch, self.precision, captured.carried)
        gradients = torch.autograd.grad(losses.minimised, self._cast_weights, self._scale)
        _copy_all(list(zip(self._gradients.values(), gradients, strict=True)))
        self._reported_loss.copy_(losses.reported.detach())
        if captured.carried is not None and losses.carried is not None:
            captured.carried.copy_(losses.carried)


def round_up_shape(batch: Batch, computes_padding: bool) -> BatchShape:
    """Few shapes mean few graphs. Each size is rounded up by as much as its padding is cheap."""
    sentence_count, source_width, target_width = *batch.source.shape, batch.target.shape[1]
    if computes_padding:
        sentence_count = round_up_geometrically(sentence_count, 16)
        source_width = round_up_geometrically(round_up(source_width, 2), 8)
        target_width = round_up_geometrically(round_up(target_width - 1, 2), 8) + 1  # the start token has no row
    else:
        sentence_count = round_up_geometrically(sentence_count, 1)
        source_width = target_width = max(64, round_up_geometrically(max(source_width, target_width), 1))
    token_counts = int(np.count_nonzero(batch.source != PAD)), batch.size
    source_rows, target_rows = (round_up_geometrically(round_up(count, MIN_ROW_MULTIPLE), 32) for count in token_counts)
    return sentence_count, source_width, source_rows, target_width, target_rows


def upload_batch(batch: Batch, destination: DeviceBatch) -> None:
    for ids, side in ((batch.source, destination.source), (batch.target, destination.target)):
        if side.ids.numel():
            padded = np.full(side.ids.shape, PAD, np.int64)
            padded[: len(ids), : ids.shape[1]] = ids
            copy_to_device(padded, side.ids)


def _copy_all(pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Copies each (destination, source) pair, with one multi-tensor kernel for each source dtype."""
    for dtype in {source.dtype for _, source in pairs}:
        destinations, sources = zip(*(pair for pair in pairs if pair[1].dtype == dtype), strict=True)
        private.for_each("copy_", destinations, sources)
