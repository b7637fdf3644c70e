"""A language model as a job for the training loop."""

import math
from pathlib import Path

import torch

from nmtflow.batching.batches import BucketBatches, StreamBatches
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import MAX_TOKENS, BucketSettings
from nmtflow.corpus.lines import read_blocks, tidy
from nmtflow.decoding.scoring import perplexity, sentence_scores, stream_score
from nmtflow.models.base import TokenModel
from nmtflow.models.store import LanguageModelConfig
from nmtflow.tokens import EOS
from nmtflow.training.loop import Job
from nmtflow.training.loss import TokenLoss
from nmtflow.training.settings import LanguageModelEntry
from nmtflow.vocab.tokenizers import Vocabulary

_VALIDATION_STREAMS = 32


def language_model_job(entry: LanguageModelEntry, vocabulary: Vocabulary, train: Sequences, dev: Sequences) -> Job:
    loop = entry.training
    batches: StreamBatches | BucketBatches
    if entry.stream:
        rows = loop.batch_sentences or max(1, loop.batch_tokens // entry.truncation)
        batches = StreamBatches(train.ids, rows, entry.truncation, loop.seed)
    else:
        buckets = make_buckets(train, train, BucketSettings(count=16, max_tokens=MAX_TOKENS))
        batches = BucketBatches(None, train, buckets, loop.batch_tokens, loop.batch_sentences, loop.seed)

    def validate(model: TokenModel, precision: torch.dtype) -> dict[str, float]:
        if entry.stream:
            total = stream_score(model, dev.ids, EOS, chunk=128, streams=_VALIDATION_STREAMS)
        else:
            total = sentence_scores(model, None, dev, precision=precision).sum()
        return {"dev_loss": -total / len(dev.ids), "dev_perplexity": perplexity(total, len(dev.ids))}

    config, loss = LanguageModelConfig(model=entry.model), TokenLoss(loop.label_smoothing, loop.softmax_samples)
    return Job(lambda: config.build(vocabulary), batches, loss, validate)


def evaluate_text(model: TokenModel, ids: Sequences, text: Path, stream: bool) -> dict[str, float]:
    """Exact, over every token. Characters are those of the tidied lines, each with its line end."""
    total = stream_score(model, ids.ids, EOS) if stream else float(sentence_scores(model, None, ids).sum())
    characters = sum(len(tidy(line.decode())) + 1 for lines in read_blocks(text, cut_at=b" ") for line in lines)
    return {
        "perplexity": round(perplexity(total, len(ids.ids)), 4),
        "tokens": len(ids.ids),
        "bits_per_character": round(-total / math.log(2) / characters, 4),
    }
