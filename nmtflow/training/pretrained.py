"""A translator's job, changed to fine-tune a pretrained model."""

from dataclasses import replace
from typing import Any

import torch

from nmtflow.batching.batches import Batch
from nmtflow.decoding.translator import Translator
from nmtflow.models.pretrained import PretrainedTranslator
from nmtflow.training.adapters import AdaptedTranslator
from nmtflow.training.loop import Job
from nmtflow.training.loss import Losses
from nmtflow.vocab.pretrained import PretrainedTokenizer
from nmtflow.vocab.tokenizers import Vocabulary


def with_adapters(job: Job, parent: Translator, vocabulary: Vocabulary, smoothing: float) -> Job:
    """`vocabulary` is the parent's, with any new pieces at its end."""
    model = parent.model
    before = parent.vocabulary.target
    assert isinstance(model, PretrainedTranslator) and isinstance(before, PretrainedTokenizer)

    def loss(adapted: AdaptedTranslator, batch: Batch, precision: torch.dtype, carried: Any) -> Losses:
        smoothed, plain = adapted.loss(batch, precision, smoothing)
        return Losses(smoothed, plain.sum())

    return replace(
        job,
        build=lambda: AdaptedTranslator(model, before, vocabulary.target.pieces),
        loss=loss,
        validate=lambda adapted, precision: job.validate(adapted.merged(), precision),
        deliver=AdaptedTranslator.merged,
    )
