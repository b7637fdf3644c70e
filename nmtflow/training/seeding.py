"""Better first embeddings than random ones: from word vectors, or from the word aligner."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.errors import NmtflowError
from nmtflow.models.base import EncoderDecoder
from nmtflow.vectors.table import WordVectors
from nmtflow.vocab.tokenizers import Tokenizer

_ROUNDS = 2
_LEAST_STRENGTH = 0.01


@torch.no_grad()
def draw_translations_together(model: EncoderDecoder, lexicon: Lexicon) -> None:
    """A model that starts by copying what it attends to then starts by translating word for word."""
    forward, backward = lexicon.probabilities()
    strengths = np.sqrt(forward * backward)
    strong = strengths > _LEAST_STRENGTH
    sources, targets = (torch.tensor(ids[strong].astype(np.int64)) for ids in (lexicon.sources, lexicon.targets))
    weights = torch.tensor(strengths[strong], dtype=torch.float32)[:, None]
    source_table, target_table = model.encoder_weight, model.target_table
    length = target_table.norm(dim=1).mean()
    for _ in range(_ROUNDS):
        from_sources, from_targets = weights * source_table[sources], weights * target_table[targets]
        source_table.index_add_(0, sources, from_targets)
        target_table.index_add_(0, targets, from_sources)
        for table in (source_table, target_table):
            table.copy_(functional.normalize(table) * length)


@torch.no_grad()
def seed_with_vectors(table: torch.Tensor, tokenizer: Tokenizer, path: Path) -> None:
    """Copy the vectors that the vocabulary has entries for, centred and at the scale of the random ones."""
    vectors = WordVectors.load(path)
    if vectors.matrix.shape[1] != table.shape[1]:
        raise NmtflowError(f"the seed vectors have size {vectors.matrix.shape[1]}, but model.size is {table.shape[1]}")
    rows = {
        number: vectors.rows[name]
        for number, piece in enumerate(tokenizer.pieces)
        for name in (piece.removeprefix("▁"), piece)
        if name in vectors.rows
    }
    if len(rows) < 2:
        raise NmtflowError("the seed vectors share no words with the vocabulary: are they in its language?")
    chosen = torch.from_numpy(vectors.matrix[list(rows.values())])
    chosen -= chosen.mean(0)
    table[list(rows)] = functional.normalize(chosen) * table.norm(dim=1).mean()
