"""Before a GPU trains, each of its fast paths must reproduce the loss and gradients that the CPU computes in fp32."""

import copy
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nmtflow import ops
from nmtflow.batching.batches import Batch
from nmtflow.errors import NmtflowError
from nmtflow.ops import private
from nmtflow.ops.dispatch import enable_triton, supports_triton
from nmtflow.ops.parity import get_relative_error, is_fast_path_valid, try_check
from nmtflow.training.graphs import GraphableModel
from nmtflow.training.loss import Loss, TokenLoss
from nmtflow.training.processes import ProcessGroup
from nmtflow.training.settings import LoopSettings
from nmtflow.training.trainer import Trainer

SENTENCE_COUNT = 4
FP32_TOLERANCE = 0.01  # relative error of the loss, and of all gradients as one vector
HALF_TOLERANCE = 0.25
TENSOR_TOLERANCE = 0.03  # of each tensor on a fast path, plus a multiple of its error in eager PyTorch
EAGER_ERROR_FACTOR = 4
# A shorter run does not repay compiling the Triton kernels.
MIN_TRITON_STEPS = 500
MIN_TRITON_MINUTES = 0.25
Results = dict[str, Tensor]  # the loss and each parameter's gradient, on the CPU
log = logging.getLogger(__name__)


def enable_fast_paths(trainer: Trainer, batch: Any) -> None:
    """Enables each fast path that `train.compile` allows and that passes its check on `batch`."""
    check, settings = ParityCheck(trainer, batch), trainer.settings
    check.check_eager()
    uses_triton = (
        should_compile_kernels(settings)
        and supports_triton(check.device)
        and is_fast_path_valid("Triton kernels", check.check_kernels)
    )
    uses_graphs = (
        settings.compile is not False
        and isinstance(trainer.model, GraphableModel)
        and is_fast_path_valid("CUDA graphs", lambda: check.check_graphs(uses_triton))
    )
    # Processes exchange one flat gradient with graphs and one tensor for each weight without, so they must agree.
    [graph_count] = trainer.group.sum(uses_graphs)
    trainer.set_fast_paths(uses_triton, graph_count == trainer.group.size)


def should_compile_kernels(settings: LoopSettings) -> bool:
    if settings.compile != "auto":
        return bool(settings.compile)
    has_enough_steps = (settings.max_steps or MIN_TRITON_STEPS) >= MIN_TRITON_STEPS
    return has_enough_steps and (settings.max_minutes or MIN_TRITON_MINUTES) >= MIN_TRITON_MINUTES


class ParityCheck:
    """Works on copies of the model, without dropout or sampling, whose random numbers differ between devices.

    Each `check_` method returns a description of the mismatch, or None.
    """

    def __init__(self, trainer: Trainer, batch: Any) -> None:
        self.device = trainer.model.device
        self.precision = trainer.precision
        self.settings = replace(trainer.settings, average_decay=0.0)
        self.loss: Loss = replace(trainer.loss, samples=None) if isinstance(trainer.loss, TokenLoss) else trainer.loss
        self.training_loss = trainer.loss
        self.batch = batch
        if isinstance(batch, Batch):
            self.batch = Batch(batch.source[:SENTENCE_COUNT], batch.target[:SENTENCE_COUNT])
        self.model = copy.deepcopy(trainer.model).cpu().eval()
        generator = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for weight in self.model.parameters():
                if weight.ndim == 2 and not weight.any():  # a block that starts at zero would hide its errors
                    weight.copy_(torch.randn(weight.shape, generator=generator) * 0.3 * weight.shape[1] ** -0.5)
        reference: Any = copy.deepcopy(self.model)
        losses = self.loss(reference, self.batch, torch.float32, None)
        (losses.minimised / self.batch.size).backward()
        self.expected = _collect_results(reference, losses.reported.detach())
        self.eager_errors: dict[str, float] = {}

    def check_eager(self) -> None:
        """Falls back to PyTorch's public operators, and raises `NmtflowError` if those disagree with the CPU too."""
        if mismatch := try_check(self._compare_eager):
            private.disable()
            if public_mismatch := try_check(self._compare_eager):
                raise NmtflowError(
                    f"this GPU does not compute what the CPU does ({public_mismatch}): "
                    "set train.precision to fp32, update its driver and PyTorch, or set train.device to cpu"
                )
            log.warning("PyTorch's fused operators failed their check (%s); continuing without them", mismatch)

    def check_kernels(self) -> str | None:
        results = self._compute_results(self._create_trainer(uses_triton=True, uses_graphs=False), self.batch)
        return self._compare_tensors(results) or self._check_dropout()

    def check_graphs(self, uses_triton: bool) -> str | None:
        trainer = self._create_trainer(uses_triton, uses_graphs=True)
        # A replay must follow its inputs, so the graph is captured with the targets in another order.
        self._compute_results(trainer, Batch(self.batch.source, self.batch.target[::-1].copy()))
        mismatch = self._compare_tensors(self._compute_results(trainer, self.batch)) or self._check_update(trainer)
        return mismatch or self._check_training_mode(uses_triton)

    def _check_training_mode(self, uses_triton: bool) -> str | None:
        """Dropout and sampling have no reference on the CPU, but they must be capturable too."""
        trainer = self._create_trainer(uses_triton, uses_graphs=False)
        trainer.loss = self.training_loss
        trainer.set_fast_paths(uses_triton, uses_graphs=True)
        trainer.model.train()
        with self._fork_rng():
            loss, _ = trainer.compute_gradients([self.batch], 1 / self.batch.size)
        return None if loss.isfinite() else "the loss in training mode is not finite"

    def _fork_rng(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def _create_trainer(self, uses_triton: bool, uses_graphs: bool) -> Trainer:
        trainer = Trainer(copy.deepcopy(self.model), self.loss, self.settings, self.device, ProcessGroup())
        trainer.scaler = torch.amp.GradScaler(self.device.type, init_scale=1.0, enabled=trainer.scaler.is_enabled())
        trainer.set_fast_paths(uses_triton, uses_graphs)
        return trainer

    def _compute_results(self, trainer: Trainer, batch: Any) -> Results:
        loss, _ = trainer.compute_gradients([batch], 1 / batch.size)
        return _collect_results(trainer.model, loss)

    def _compare_eager(self) -> str | None:
        results = self._compute_results(self._create_trainer(uses_triton=False, uses_graphs=False), self.batch)
        self.eager_errors = {name: get_relative_error(results[name], value) for name, value in self.expected.items()}
        gradient_norms = {name: value.norm() for name, value in self.expected.items() if name != "loss"}
        errors = torch.stack([self.eager_errors[name] * norm for name, norm in gradient_norms.items()])
        gradient_error = float(errors.norm() / torch.stack(list(gradient_norms.values())).norm())
        tolerance = FP32_TOLERANCE if self.precision == torch.float32 else HALF_TOLERANCE
        for name, error in (("loss", self.eager_errors["loss"]), ("gradient", gradient_error)):
            if not error <= tolerance:  # NaN too
                return f"relative error of the {name} is {error:.0%}"
        return None

    def _compare_tensors(self, results: Results) -> str | None:
        for name, expected in self.expected.items():
            error = get_relative_error(results[name], expected)
            if not error <= TENSOR_TOLERANCE + EAGER_ERROR_FACTOR * self.eager_errors[name]:
                return f"relative error of the {name} is {error:.0%}"
        return None

    def _check_update(self, graphed: Trainer) -> str | None:
        """Applies the same gradients with and without a graph. The first update is eager in both."""
        if graphed.scaler.is_enabled():
            return None  # an fp16 update is never captured
        eager = self._create_trainer(uses_triton=False, uses_graphs=False)
        for rate in (1e-3, 2e-3, 8e-3):
            for weight, graphed_weight in zip(eager.weights, graphed.weights, strict=True):
                weight.grad = None if graphed_weight.grad is None else graphed_weight.grad.clone()
            for trainer in (eager, graphed):
                trainer.apply_gradients(rate)
        initial, actual, expected = (
            torch.nn.utils.parameters_to_vector(model.parameters()).cpu()
            for model in (self.model, graphed.model, eager.model)
        )
        error = get_relative_error(actual - initial, expected - initial)
        return None if error <= TENSOR_TOLERANCE else f"relative error of the optimizer's update is {error:.0%}"

    def _check_dropout(self) -> str | None:
        """With inputs of ones and identity weights, a kernel's output and its gradient are both its scaled mask."""
        identity = torch.eye(64, device=self.device, dtype=self.precision)
        operations: dict[str, Callable[[Tensor], Tensor]] = {
            "add_norm": lambda rows: ops.add_norm(rows, None, torch.ones(64, device=self.device), 0.5)[0],
            "feed_forward": lambda rows: ops.feed_forward(rows, identity, identity, 0.5),
        }
        for name, operation in operations.items():
            ones = torch.ones_like(identity, requires_grad=True)
            with enable_triton(), self._fork_rng():
                mask = operation(ones)
            [gradient] = torch.autograd.grad(mask, ones, torch.ones_like(mask))
            dropped_fraction = float((mask == 0).float().mean())
            if abs(dropped_fraction - 0.5) > 0.05 or mask.max() != 2 or not torch.equal(mask.float(), gradient.float()):
                return f"the dropout mask of {name} is wrong"
        return None


def _collect_results(model: torch.nn.Module, loss: Tensor) -> Results:
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return {"loss": loss.cpu()} | {f"gradient of {name}": value.to_dense().cpu() for name, value in gradients.items()}
