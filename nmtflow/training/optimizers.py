"""Optimisers, clipping and the learning rate's schedule."""

import torch
from torch import Tensor, nn, optim

from nmtflow.models.decoder import Model
from nmtflow.models.layers import is_hidden_matrix
from nmtflow.training.muon import Muon
from nmtflow.training.settings import LoopSettings

CAPTURABLE_OPTIMIZERS = ("muon", "adamw", "sgd", "momentum", "nesterov")  # read their learning rate from the device


def make_optimizers(model: Model, settings: LoopSettings, precision: torch.dtype) -> list[optim.Optimizer]:
    """Weight decay spares gains and biases. Muon takes the hidden matrices and leaves the rest to AdamW."""
    named = dict(model.named_parameters())
    tables = [weight for name, weight in named.items() if name.endswith("_table")]
    hidden = [weight for name, weight in named.items() if is_hidden_matrix(name, weight)]
    vectors = [weight for weight in named.values() if weight.ndim < 2]
    name = settings.optimizer
    rate = settings.learning_rate
    # The others would add the decay to the gradient, which it swamps.
    decay = settings.weight_decay if name in ("muon", "adamw") else 0.0
    groups = [
        {"params": tables if name == "muon" else tables + hidden, "weight_decay": decay},
        {"params": vectors, "weight_decay": 0.0},
    ]
    match name:
        case "sgd":
            return [optim.SGD(groups, rate, fused=True)]
        case "momentum" | "nesterov":
            return [optim.SGD(groups, rate, momentum=0.9, nesterov=name == "nesterov", fused=True)]
        case "adagrad":
            return [optim.Adagrad(groups, rate)]
        case "rmsprop":
            return [optim.RMSprop(groups, rate)]
    adamw = optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)
    if name == "adamw" or not hidden:
        return [adamw]
    return [adamw, Muon(hidden, rate, decay, torch.bfloat16 if precision == torch.bfloat16 else torch.float32)]


def clip(weights: list[nn.Parameter], settings: LoopSettings) -> Tensor:
    """Returns the gradient's norm before clipping."""
    norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
    if settings.clip == "value":
        nn.utils.clip_grad_value_(weights, settings.clip_at)
    elif settings.clip == "norm" and not (norm.is_cpu and norm <= settings.clip_at):
        nn.utils.clip_grads_with_norm_(weights, settings.clip_at, norm)
    return norm


def share_done(settings: LoopSettings, step: int, seconds: float) -> float:
    """How far training is towards its nearer limit."""
    return max(step / (settings.max_steps or torch.inf), seconds / 60 / (settings.max_minutes or torch.inf))


def is_decaying(settings: LoopSettings, step: int, seconds: float) -> bool:
    """Whether the next step's rate depends on the limits."""
    return settings.schedule == "linear" and share_done(settings, step, seconds) > 1 - settings.decay_share


def learning_rate(settings: LoopSettings, step: int, seconds: float, plateaus: int) -> float:
    """The rate for the update that follows `step` finished ones."""
    rate = settings.learning_rate
    if settings.schedule in ("constant", "plateau"):
        return rate * settings.plateau_factor**plateaus
    warmed = (step + 1) / max(settings.warmup_steps, 1)
    if settings.schedule == "inverse_sqrt":
        return rate * min(warmed, warmed**-0.5)
    left = (1 - share_done(settings, step, seconds)) / settings.decay_share
    return rate * min(warmed, 1) * (left if is_decaying(settings, step, seconds) else 1)
