"""Padded batches. In training, batch number n depends only on n and the seed, so resuming needs only n."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nmtflow.batching.buckets import Buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import batch_count
from nmtflow.tokens import OUR_SPECIAL_TOKENS, PAD, SpecialTokens


@dataclass
class Batch:
    source: np.ndarray  # [sentences, positions]: ids, EOS, then PAD
    target: np.ndarray  # the same, after one id of context
    continues: bool = False  # each row goes on from the same row of the batch before

    @property
    def size(self) -> int:
        """How many tokens are predicted."""
        return int(np.count_nonzero(self.target[:, 1:] != PAD))


def batch_of(
    source: Sequences | None, target: Sequences, sentences: np.ndarray, special: SpecialTokens = OUR_SPECIAL_TOKENS
) -> Batch:
    """Without a source it is a language model's batch, whose sentences follow an end token as they do in a stream."""
    first = special.end if source is None else special.start
    ids = np.pad(target.padded(sentences, special.padding), ((0, 0), (1, 0)), constant_values=first)
    return Batch(ids[:, :0] if source is None else source.padded(sentences, special.padding), ids)


@dataclass
class InterleavedBatches:
    """Takes `secondary_share` of the batches from `secondary`, evenly spaced among those of `primary`."""

    primary: Callable[[int], Batch]
    secondary: Callable[[int], Batch]
    secondary_share: float

    def __call__(self, index: int) -> Batch:
        count_before, count_after = (int(count * self.secondary_share) for count in (index, index + 1))
        return self.secondary(count_before) if count_after > count_before else self.primary(index - count_before)


def by_length(lengths: np.ndarray, max_tokens: int, max_sentences: int = 1 << 30) -> Iterator[np.ndarray]:
    """Sentence numbers in groups of like length, longest first, each within `max_tokens` once padded."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        count = max(1, min(max_sentences, max_tokens // int(lengths[order[start]])))
        yield order[start : start + count]
        start += count


class BucketBatches:
    """Each epoch shuffles every bucket, cuts it into batches of equal size, and shuffles the batches."""

    def __init__(
        self,
        source: Sequences | None,
        target: Sequences,
        buckets: Buckets,
        tokens: int,
        sentences: int | None,
        seed: int,
    ) -> None:
        self.source, self.target, self.buckets, self.seed = source, target, buckets, seed
        self.spans, cuts, start = [], [], 0
        for bucket in buckets.report["buckets"]:
            if count := bucket["pairs_per_epoch"]:
                batches = batch_count(bucket, tokens, sentences)
                cuts.append(start + np.arange(batches) * count // batches)
                self.spans.append((start, start + count))
                start += count
        self.cuts = np.concatenate([*cuts, [start]])
        self.epoch = -1

    def __len__(self) -> int:
        """Batches in an epoch."""
        return len(self.cuts) - 1

    def __call__(self, number: int) -> Batch:
        epoch, place = divmod(number, len(self))
        if epoch != self.epoch:
            random = np.random.default_rng([self.seed, epoch])
            self.epoch, self.shuffled, self.order = epoch, np.array(self.buckets.members), random.permutation(len(self))
            for start, end in self.spans:
                random.shuffle(self.shuffled[start:end])
        cut = self.order[place]
        return batch_of(self.source, self.target, self.shuffled[self.cuts[cut] : self.cuts[cut + 1]])

    def largest(self) -> Batch:
        """A batch of the longest bucket, which needs the most memory."""
        return batch_of(self.source, self.target, self.buckets.members[self.cuts[-2] : self.cuts[-1]])


class StreamBatches:
    """One long text as `rows` parallel streams, `length` tokens at a time, for truncated backpropagation."""

    def __init__(self, ids: np.ndarray, rows: int, length: int, seed: int) -> None:
        self.ids, self.seed = ids, seed
        self.rows = max(1, min(rows, len(ids) // length))
        self.length = min(length, len(ids))
        self.stride = len(ids) // self.rows

    def __len__(self) -> int:
        return self.stride // self.length

    def __call__(self, number: int) -> Batch:
        epoch, place = divmod(number, len(self))
        shift = np.random.default_rng([self.seed, epoch]).integers(len(self.ids))  # other cuts in each epoch
        starts = shift + np.arange(self.rows) * self.stride + place * self.length
        ids = self.ids[(starts[:, None] + np.arange(self.length + 1)) % len(self.ids)].astype(np.int64)
        return Batch(ids[:, :0], ids, continues=place > 0)
