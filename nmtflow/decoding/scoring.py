"""Exact log-probabilities: full softmax, no smoothing, no padding, every sentence."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from nmtflow import ops
from nmtflow.batching.batches import Batch, batch_of, by_length
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import MAX_TOKENS
from nmtflow.errors import NmtflowError
from nmtflow.models.base import TokenModel
from nmtflow.models.decoder import Decoder


def get_batch_tokens(decoder: Decoder) -> int:
    """Returns the padded size of a batch to score. A GPU needs larger ones to be faster than its launches."""
    return 4096 if decoder.device.type == "cpu" else 16_384


def check_lengths(*sides: Sequences) -> None:
    """Attention takes memory by the square of a sentence's length."""
    for side in sides:
        if len(side) and (lengths := side.lengths()).max() > MAX_TOKENS:
            raise NmtflowError(f"a sentence has {lengths.max():,} tokens; at most {MAX_TOKENS:,} can be scored")


def scored_batches(
    decoder: Decoder,
    source: Sequences | None,
    target: Sequences,
    batch_tokens: int | None = None,
    precision: torch.dtype = torch.float32,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sentence numbers with their tokens' scores."""
    lengths = target.lengths()
    if source is not None:
        check_lengths(source, target)
        lengths = np.maximum(lengths, source.lengths())
    for sentences in by_length(lengths, batch_tokens or get_batch_tokens(decoder)):
        yield sentences, decoder.score(batch_of(source, target, sentences, decoder.special), precision)


def sentence_scores(
    decoder: Decoder,
    source: Sequences | None,
    target: Sequences,
    batch_tokens: int | None = None,
    precision: torch.dtype = torch.float32,
) -> np.ndarray:
    scores = np.zeros(len(target))
    for sentences, tokens in scored_batches(decoder, source, target, batch_tokens, precision):
        scores[sentences] = tokens.sum(1)
    return scores


@torch.no_grad()
def stream_score(model: TokenModel, ids: np.ndarray, first: int, chunk: int = 2048, streams: int = 1) -> float:
    """The log-probability of one long text that follows the token `first`, with the state carried throughout.

    Several `streams` are several times faster. They score every token once, but each starts from an empty state.
    """
    length = math.ceil(len(ids) / streams)
    text = np.concatenate([[first], ids, np.full(length, model.special.padding)]).astype(np.int64)
    rows = text[np.arange(0, len(ids), length)[:, None] + np.arange(length + 1)]
    total = 0.0
    carried = None
    for start in range(0, length, chunk):
        part = rows[:, start : start + chunk + 1]
        hidden, labels, carried = model.features(Batch(part[:, :0], part, continues=True), carried=carried)
        _, losses = ops.output_loss(hidden, model.output_weight, labels)
        total -= losses.sum(dtype=torch.float64).item()
    return total


def perplexity(log_probability: float, tokens: int) -> float:
    return float(np.exp(min(-log_probability / tokens, 300)))
