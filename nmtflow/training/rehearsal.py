"""Fine-tuning that remembers: the parent's own translations of its kind of text are mixed into the batches."""

from collections.abc import Callable

from nmtflow.batching.batches import Batch, BucketBatches, InterleavedBatches
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.settings import BucketSettings
from nmtflow.decoding.translator import Translator
from nmtflow.training.settings import TrainSettings


def with_rehearsal(
    batches: Callable[[int], Batch], parent: Translator, sources: list[str], settings: TrainSettings
) -> Callable[[int], Batch]:
    targets = parent.translate(sources, separate=True, beam=1)
    sides = parent.encode(sources, targets)
    buckets = make_buckets(*sides, BucketSettings(count=2, max_tokens=parent.config.max_source_tokens))
    old = BucketBatches(*sides, buckets, settings.batch_tokens, settings.batch_sentences, settings.seed)
    return InterleavedBatches(batches, old, settings.rehearsal_share)
