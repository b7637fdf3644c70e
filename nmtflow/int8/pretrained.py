"""A pretrained model with its matrices in int8. Its layers stay those of `transformers`."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from nmtflow.int8.matrices import QuantisedMatrix
from nmtflow.kernels import int8_program
from nmtflow.models.pretrained import PretrainedTranslator


class _Int8Linear(nn.Module):
    weight = None  # T5 would cast its activations to the type of this

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.outputs = len(weight)
        self.panels = QuantisedMatrix(weight, bias).packed()

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2).contiguous()
        out = torch.empty(len(rows), self.outputs)
        int8_program.linear(rows.numpy(), self.panels.ravel(), out.numpy())
        return out.unflatten(0, input.shape[:-1])


class Int8Pretrained(PretrainedTranslator):
    output: _Int8Linear

    @classmethod
    def of(cls, model: PretrainedTranslator) -> Int8Pretrained:
        shared = {id(tensor): tensor for tensor in model.state_dict(keep_vars=True).values()}
        fast = copy.deepcopy(model, shared)
        fast.__class__ = cls
        assert isinstance(fast, cls)
        for name, module in list(fast.named_modules()):
            if isinstance(module, nn.Linear):
                fast.set_submodule(name, _Int8Linear(module.weight, module.bias))
        fast.output = _Int8Linear(model.projection - model.projection.mean(0), model.output_bias)
        return fast

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        out = torch.empty(len(hidden), self.vocabulary_size)
        panels, one_sentence = self.output.panels, np.zeros(len(hidden), np.int64)
        rows = hidden[:, : self.size].contiguous().numpy()
        int8_program.output_layer(
            rows, rows.shape[1], panels, panels[:0], np.zeros(2, np.int64), one_sentence, out.numpy()
        )
        return out
