"""Fine-tuning by low-rank adapters (Hu et al., 2021), which are merged into the weights at the end.

The pretrained weights need no gradients, optimiser state or checkpoints, and weight decay pulls towards them. Each
change is scaled to its weight, so one learning rate suits T5, Marian and our own models alike.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from nmtflow import ops
from nmtflow.batching.batches import Batch
from nmtflow.models.pretrained import BIAS_COLUMNS, PretrainedTranslator
from nmtflow.vocab.pretrained import PretrainedTokenizer

RANK = 32
ADAPTER_GAIN = 15.0
NEW_ROW_GAIN = 2.0
NEW_ROW_BIAS = -3.0  # or a new piece would at first be as likely as the one that it is copied from
_TABLES = ("target_table", "output_table")


class Adapter(nn.Module):
    weight = None  # T5 would cast its activations to the type of this

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        self.scale = ADAPTER_GAIN * _root_mean_square(linear.weight)
        self.down = nn.Parameter(torch.randn(RANK, linear.in_features) * linear.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, RANK))

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if torch.is_autocast_enabled("cpu" if rows.is_cpu else "cuda"):
            rows = rows.bfloat16()  # once, for both products
        narrow = functional.linear(rows, self.down)
        output = torch.addmm(self.linear(rows), narrow, self.up.T, alpha=self.scale)
        return output.unflatten(0, input.shape[:-1])

    def merged_weight(self) -> Tensor:
        return self.linear.weight + self.scale * self.up @ self.down


class AdaptedTranslator(PretrainedTranslator):
    """What the loop trains. Its only parameters are the adapters and the changes to the rows of new pieces."""

    def __init__(self, parent: PretrainedTranslator, before: PretrainedTokenizer, pieces: list[str]) -> None:
        super().__init__(parent.settings, pieces)
        self.load_state_dict(_grown_weights(parent, before, pieces), assign=True)
        _freeze(self)
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.Linear):
                self.set_submodule(name, Adapter(module))
        self.old_size = len(before)
        tables = {name: table for name, table in self.named_buffers() if name in _TABLES}
        self.row_scales = {name: NEW_ROW_GAIN * _root_mean_square(table) for name, table in tables.items()}
        self.row_changes = nn.ParameterDict()
        for name, table in tables.items():
            self.row_changes[name] = torch.zeros_like(table[self.old_size :])
        self.frozen_output_weight = nn.Buffer(self.output_weight, persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Without dropout: on a CPU it would take longer than the products, and adapters overfit slowly."""
        return super().train(False)

    def loss(self, batch: Batch, precision: torch.dtype, smoothing: float) -> tuple[Tensor, Tensor]:
        """The summed loss with smoothing, and each token's plain one."""
        hidden, labels, _ = self.features(batch, precision)
        changes = self._row_change("target_table" if self.output_table is None else "output_table")
        old_rows, new_rows = self.frozen_output_weight.tensor_split([self.old_size])
        new_rows = new_rows + functional.pad(changes, (0, BIAS_COLUMNS))
        return ops.output_loss(hidden, new_rows, labels, smoothing, frozen=old_rows)

    def embedded(self, ids: Tensor) -> Tensor:
        changes = functional.pad(self._row_change("target_table"), (0, 0, 1, 0))  # a first row of zeros, for old pieces
        return super().embedded(ids) + functional.embedding((ids - self.old_size + 1).clamp(min=0), changes)

    @torch.no_grad()
    def merged(self) -> PretrainedTranslator:
        weights = {name.replace(".linear.", "."): tensor for name, tensor in self.named_buffers()}
        for name, module in self.named_modules():
            if isinstance(module, Adapter):
                weights[f"{name}.weight"] = module.merged_weight()
        for name in self.row_changes:
            weights[name] = weights[name] + functional.pad(self._row_change(name), (0, 0, self.old_size, 0))
        with torch.random.fork_rng([]):
            model = PretrainedTranslator(self.settings, self.pieces)
        model.load_state_dict({name: weights[name] for name in model.state_dict()}, assign=True)
        return model.to(self.device).eval()

    def _row_change(self, table: str) -> Tensor:
        return self.row_scales[table] * self.row_changes[table]


def _grown_weights(parent: PretrainedTranslator, before: PretrainedTokenizer, pieces: list[str]) -> dict[str, Tensor]:
    """A new piece starts as the one that the model has always seen in its place."""
    copied = [before.nearest_id(piece) for piece in pieces[len(before) :]]
    rows = [*range(len(before)), *copied]
    weights = parent.state_dict()
    for name in weights.keys() & {*_TABLES, "output_bias"}:
        weights[name] = weights[name][rows]
    weights["output_bias"][len(before) :] += NEW_ROW_BIAS
    return weights


def _freeze(model: nn.Module) -> None:
    """As buffers that are not stored, the weights escape the optimisers and the checkpoints."""
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, weight.detach(), persistent=False)


def _root_mean_square(weight: Tensor) -> float:
    return float(weight.square().mean().sqrt())
