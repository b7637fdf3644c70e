"""What training minimises. N is rows, D features and V the vocabulary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from nmtflow import ops
from nmtflow.models.base import TokenModel
from nmtflow.tokens import PAD


class Losses(NamedTuple):
    """Sums over a batch's targets."""

    minimised: Tensor
    reported: Tensor  # without smoothing
    carried: Tensor | None = None  # recurrent state for the next batch to go on from


Loss = Callable[[Any, Any, torch.dtype, Tensor | None], Losses]  # of a model, a batch, a precision and carried state


@dataclass
class TokenLoss:
    smoothing: float = 0.0
    samples: int | None = None

    def __call__(
        self, model: TokenModel, batch: Any, precision: torch.dtype = torch.float32, carried: Tensor | None = None
    ) -> Losses:
        hidden, labels, carried = model.features(batch, precision, carried)
        if self.samples and self.samples < len(model.output_weight):
            loss, plain = sampled_loss(hidden, model.output_weight, labels, self.samples, self.smoothing)
        else:
            loss, plain = ops.output_loss(hidden, model.output_weight, labels, self.smoothing)
        return Losses(loss, plain.sum(), carried)


def sampled_loss(
    hidden: Tensor, weight: Tensor, labels: Tensor, samples: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Jean et al. (2015): each label against distinct log-uniform samples, less their log expected counts.

    Ids arrive at random times, at their rates, and the first are the samples. That is drawn on the device, in one go.
    """
    rates = torch.log1p(1 / torch.arange(1, len(weight) + 1, device=weight.device))
    times, arrivals = (torch.empty_like(rates).exponential_() / rates).topk(samples + 1, largest=False)
    drawn = arrivals[:-1]
    ids = torch.cat([labels, drawn])
    label_counts, drawn_counts = torch.log(-torch.expm1(-times[-1] * rates[ids])).split([len(labels), samples])
    label_rows, drawn_rows = functional.embedding(ids, weight).split([len(labels), samples])

    right = (hidden * label_rows).sum(1) - label_counts
    hits = drawn == labels[:, None]
    wrong = (ops.linear(hidden, drawn_rows) - drawn_counts).masked_fill(hits, -torch.inf)
    log_probabilities = torch.cat([right[:, None], wrong], 1).log_softmax(1)

    candidates = 1 + samples - hits.count_nonzero(1)
    uniform = -log_probabilities.nan_to_num(torch.nan, neginf=0).sum(1) / candidates
    plain = -log_probabilities[:, 0]
    smoothed = (1 - smoothing) * plain + smoothing * uniform
    filler = labels == PAD
    return smoothed.masked_fill(filler, 0).sum(), plain.detach().masked_fill(filler, 0)
