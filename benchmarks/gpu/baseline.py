"""Plain eager PyTorch for each architecture: `nn.Transformer`, `nn.LSTM` or `nn.GRU`, autocast and `cross_entropy`.

It has a fused optimizer, and is spared label smoothing, positions and dropout on attention weights.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from nmtflow.batching.batches import Batch
from nmtflow.hardware import to_device
from nmtflow.models.settings import ModelSettings
from nmtflow.tokens import PAD

RECURRENT_LAYERS = {"gru": nn.GRU, "lstm": nn.LSTM}


class PlainTransformer(nn.Module):
    def __init__(self, shape: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.source_embedding = self.target_embedding = self.output = nn.Embedding(vocab_size, shape.size)
        sizes = shape.size, shape.heads, shape.layers, shape.layers, shape.feed_forward
        self.layers = nn.Transformer(*sizes, dropout=shape.dropout, batch_first=True)
        for module in self.layers.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0

    def forward(self, source: Tensor, target: Tensor, is_padding: Tensor) -> Tensor:
        causal_mask = self.layers.generate_square_subsequent_mask(target.shape[1], source.device)
        masks = {"src_key_padding_mask": is_padding, "memory_key_padding_mask": is_padding}
        return self.layers(source, target, tgt_mask=causal_mask, tgt_is_causal=True, **masks)


class PlainRnn(nn.Module):
    def __init__(self, shape: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        size, options = shape.size, {"num_layers": shape.layers, "dropout": shape.dropout, "batch_first": True}
        self.source_embedding = self.target_embedding = self.output = nn.Embedding(vocab_size, size)
        self.encoder = RECURRENT_LAYERS[shape.cell](size, size // 2, bidirectional=True, **options)
        self.decoder = RECURRENT_LAYERS[shape.cell](size, size, **options)
        self.merge = nn.Linear(2 * size, size)

    def forward(self, source: Tensor, target: Tensor, is_padding: Tensor) -> Tensor:
        memory, states = self.encoder(source)[0], self.decoder(target)[0]
        contexts = functional.scaled_dot_product_attention(states, memory, memory, ~is_padding[:, None])
        return self.merge(torch.cat([states, contexts], 2))


class PlainTutorial(nn.Module):
    def __init__(self, shape: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        size, layers = shape.size, shape.layers
        self.source_embedding, self.target_embedding, self.output = (nn.Embedding(vocab_size, size) for _ in range(3))
        self.encoder = nn.GRU(size, size, layers, batch_first=True)
        self.cells = nn.ModuleList(nn.GRUCell(size, size) for _ in range(layers))
        self.feed, self.merge = nn.Linear(2 * size, size), nn.Linear(2 * size, size)
        self.query, self.key, self.score = nn.Linear(layers * size, size), nn.Linear(size, size), nn.Linear(size, 1)

    def forward(self, source: Tensor, target: Tensor, is_padding: Tensor) -> Tensor:
        memory, last_states = self.encoder(source)
        keys, context, states, steps = self.key(memory), torch.zeros_like(memory[:, 0]), list(last_states), []
        for embedded in target.unbind(1):
            rows = self.feed(torch.cat([embedded, context], 1))
            for depth, cell in enumerate(self.cells):
                rows = states[depth] = cell(rows, states[depth])
            scores = self.score(torch.tanh(keys + self.query(torch.cat(states, 1))[:, None]))
            context = (scores.masked_fill(is_padding[..., None], -torch.inf).softmax(1).mT @ memory)[:, 0]
            steps.append(torch.cat([rows, context], 1))
        return self.merge(torch.stack(steps, 1))


def create_plain_step(
    shape: ModelSettings, vocab_size: int, optimizer_name: str, device: torch.device
) -> Callable[[Batch], None]:
    architectures = {"transformer": PlainTransformer, "rnn": PlainRnn, "tutorial": PlainTutorial}
    model = architectures[shape.architecture](shape, vocab_size).to(device)
    nn.init.normal_(model.output.weight, std=shape.size**-0.5)
    optimizer = (torch.optim.SGD if optimizer_name == "sgd" else torch.optim.AdamW)(
        model.parameters(), 1e-4, fused=True
    )

    def train_step(batch: Batch) -> None:
        source, target = to_device(batch.source, device), to_device(batch.target, device)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            hidden = model(model.source_embedding(source), model.target_embedding(target[:, :-1]), source == PAD)
            logits = functional.linear(hidden.flatten(0, 1), model.output.weight)
            loss = functional.cross_entropy(logits, target[:, 1:].flatten(), ignore_index=PAD)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    return train_step
