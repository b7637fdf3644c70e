"""A model with its optimizers: one update at a time, and every tensor that a checkpoint must hold."""

import copy
import gc
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmtflow.batching.batches import Batch
from nmtflow.models.decoder import Model
from nmtflow.ops import private
from nmtflow.ops.dispatch import enable_triton
from nmtflow.training.graphs import CudaGraphRunner, GraphableModel
from nmtflow.training.loss import Loss
from nmtflow.training.optimizers import CAPTURABLE_OPTIMIZERS, clip, make_optimizers
from nmtflow.training.processes import ProcessGroup
from nmtflow.training.settings import LoopSettings

MIN_LOSS_SCALE = 2.0**-14  # fp16's smallest normal number: a gradient that overflows even so has diverged
_UPDATE_BYTES_PER_PARAMETER = 12  # optimizer state and temporaries, which the first update allocates
log = logging.getLogger(__name__)


class Update(NamedTuple):
    """The metrics of one step. The tensors stay on the device until they are reported."""

    loss: Tensor  # summed over this process's targets
    gradient_norm: Tensor
    skipped: bool  # because fp16 overflowed


def pick_precision(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if private.has_native_bf16() else torch.float32


class Trainer:
    """Runs eager PyTorch until `set_fast_paths` is called."""

    def __init__(
        self, model: Model, loss: Loss, settings: LoopSettings, device: torch.device, group: ProcessGroup
    ) -> None:
        self.model = model.to(device)
        self.loss = loss
        self.settings = settings
        self.group = group
        self.precision = pick_precision(settings.precision, device)
        self.weights = list(model.parameters())
        group.broadcast_tensors(self.weights)
        self.optimizers = make_optimizers(model, settings, self.precision)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.average = copy.deepcopy(model) if settings.average_decay else None
        self.best: dict[str, Tensor] = {}
        self.carried: Tensor | None = None
        self.split_count = 1  # parts of a batch whose gradients are accumulated, so that each fits in memory
        self.uses_triton = False
        self.graphs: CudaGraphRunner | None = None
        self._learning_rate = torch.zeros((), device=device)  # a captured update reads it from the device

    @property
    def result(self) -> Model:
        """The weights that are validated and delivered."""
        return self.average or self.model

    def set_fast_paths(self, uses_triton: bool, uses_graphs: bool) -> None:
        self.uses_triton = uses_triton
        if uses_graphs and isinstance(self.model, GraphableModel):
            self.graphs = CudaGraphRunner(self.model, self.loss, self.precision, uses_triton)

    def dry_run(self, batch: Any) -> None:
        """Computes and discards the gradients of `batch`, to load the kernels and to find `split_count`."""
        reserved_bytes = _UPDATE_BYTES_PER_PARAMETER * sum(weight.numel() for weight in self.weights)
        reserved = self.weights[0].new_empty(reserved_bytes, dtype=torch.uint8)
        self.model.train()
        self.compute_gradients([batch], 1.0)
        del reserved
        self.model.zero_grad()

    def train_step(self, batches: Sequence[Any], target_count: float, rate: float, step: int) -> Update:
        """Updates the weights from `batches`, which with those of the other processes have `target_count` targets."""
        self.model.train()
        loss, self.carried = self.compute_gradients(batches, 1 / target_count)
        if self.group.size > 1:
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            self.group.sum_tensors([self.graphs.gradient] if self.graphs else gradients)
        norm, skipped = self.apply_gradients(rate)
        if self.average and not skipped:
            newest_weight = max(1 - self.settings.average_decay, 9 / (step + 9))  # early weights fade fast
            with torch.no_grad():
                private.for_each("lerp_", list(self.average.parameters()), self.weights, newest_weight)
        if not self.graphs:  # a graph overwrites its gradients
            self.model.zero_grad()
        return Update(loss, norm, skipped)

    def compute_gradients(self, batches: Sequence[Any], scale: float) -> tuple[Tensor, Tensor | None]:
        """Sets the gradients of `scale` times the loss. Returns the unsmoothed loss and the recurrent state."""
        while True:
            parts = [part for batch in batches for part in self._split_batch(batch)]
            try:
                return self._run_forward_backward(parts, scale)
            except torch.OutOfMemoryError:
                has_stale_graphs = self.graphs is not None and len(self.graphs.passes) > 1
                can_split = all(isinstance(part, Batch) and part.source.size for part in parts)
                if not has_stale_graphs and not (can_split and any(len(part.source) > 1 for part in parts)):
                    raise
            # Outside the handler, whose traceback refers to the activations.
            self.model.zero_grad()
            if self.graphs:
                self.graphs.reset()
            gc.collect()
            torch.cuda.empty_cache()
            if can_split:
                self.split_count *= 2
                log.warning(
                    "A batch does not fit in GPU memory; accumulating gradients over %d parts", self.split_count
                )

    def _split_batch(self, batch: Any) -> list[Any]:
        if self.split_count == 1:
            return [batch]
        count = min(self.split_count, len(batch.source))
        return [Batch(batch.source[index::count], batch.target[index::count]) for index in range(count)]

    def _run_forward_backward(self, batches: Sequence[Any], scale: float) -> tuple[Tensor, Tensor | None]:
        if self.graphs:
            is_scaled = self.scaler.is_enabled()
            factor = self.scaler.scale(torch.full_like(self._learning_rate, scale)) if is_scaled else scale
            return self.graphs.compute_gradients(batches, factor, self.carried)
        reported, carried = [], self.carried
        for batch in batches:
            with enable_triton(self.uses_triton):
                losses = self.loss(self.model, batch, self.precision, carried)
            self.scaler.scale(losses.minimised * scale).backward()
            reported.append(losses.reported.detach())
            carried = losses.carried
        return torch.stack(reported).sum(), carried

    def apply_gradients(self, rate: float) -> tuple[Tensor, bool]:
        """Clips the gradients and steps the optimizers. Returns the gradient's norm and whether fp16 overflowed."""
        if self.graphs and self.settings.optimizer in CAPTURABLE_OPTIMIZERS and not self.scaler.is_enabled():
            self._learning_rate.fill_(rate)
            return self.graphs.apply_update(self._clip_and_step), False
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = clip(self.weights, self.settings)
        # The scaler would decide for each optimizer separately, and so let some of them step.
        skipped = self.scaler.is_enabled() and not norm.isfinite() and self.scaler.get_scale() > MIN_LOSS_SCALE
        if not skipped:
            self._step_optimizers(rate)
        self.scaler.update()
        return norm, skipped

    def _clip_and_step(self) -> Tensor:
        norm = clip(self.weights, self.settings)
        self._step_optimizers(self._learning_rate)
        return norm

    def _step_optimizers(self, rate: float | Tensor) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
                if "capturable" in group:  # AdamW raises if this is False in a capture, and warns if True outside one
                    group["capturable"] = self._learning_rate.is_cuda and torch.cuda.is_current_stream_capturing()
            optimizer.step()

    def keep_as_best(self) -> None:
        self.best = {name: tensor.to("cpu", copy=True) for name, tensor in self.result.state_dict().items()}

    def get_state_tensors(self) -> dict[str, Tensor]:
        groups = {"model": self.model.state_dict(), "best": self.best}
        if self.average:
            groups["average"] = self.average.state_dict()
        if self.carried is not None:
            groups["carried"] = {"state": self.carried}
        for name, weight in self.model.named_parameters():
            for optimizer in self.optimizers:
                if weight in optimizer.state:
                    groups[f"optimizer.{name}"] = optimizer.state[weight]
        return {f"{group}/{name}": tensor for group, held in groups.items() for name, tensor in held.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def group(prefix: str) -> dict[str, Tensor]:
            return {name.split("/")[1]: tensor for name, tensor in tensors.items() if name.startswith(prefix + "/")}

        self.model.load_state_dict(group("model"))
        self.best = group("best")
        if self.average:
            self.average.load_state_dict(group("average"))
        if carried := group("carried"):
            self.carried = carried["state"].to(self.model.device)
        names = {weight: name for name, weight in self.model.named_parameters()}
        for optimizer in self.optimizers:
            weights = [weight for held in optimizer.param_groups for weight in held["params"]]
            states = {number: group(f"optimizer.{names[weight]}") for number, weight in enumerate(weights)}
            stored = {number: state for number, state in states.items() if state}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored})
