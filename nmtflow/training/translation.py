"""A translator as a job for the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.batches import BucketBatches
from nmtflow.batching.buckets import Buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.scoring import check_lengths, perplexity, sentence_scores
from nmtflow.decoding.translator import Translator
from nmtflow.models.base import EncoderDecoder, TokenModel
from nmtflow.models.settings import ModelSettings
from nmtflow.models.store import TranslatorConfig
from nmtflow.models.transformer import Transformer
from nmtflow.training.loop import Job
from nmtflow.training.loss import TokenLoss
from nmtflow.training.marking import MarkedBatches
from nmtflow.training.pretrained import with_adapters
from nmtflow.training.seeding import draw_translations_together, seed_with_vectors
from nmtflow.training.settings import TrainSettings
from nmtflow.training.variation import VariedBatches
from nmtflow.vocab.tokenizers import PieceTokenizer, Vocabulary


@dataclass
class TranslationData:
    languages: tuple[str, str]
    vocabulary: Vocabulary
    train: tuple[Sequences, Sequences]
    buckets: Buckets
    dev_text: tuple[Sequence[str], Sequence[str]]
    lexicon: Lexicon | None = None


def translation_job(
    data: TranslationData,
    model: ModelSettings,
    settings: TrainSettings,
    earlier: Translator | None = None,
    seeds: Sequence[Path] = (),
) -> tuple[TranslatorConfig, Job]:
    """Fine-tunes `earlier`, if given. Otherwise `seeds` may name vector files for the source and the target."""
    rows = [bucket for bucket in data.buckets.report["buckets"] if bucket["pairs"]]
    ratio = sum(bucket["target_tokens"] for bucket in rows) / sum(bucket["source_tokens"] for bucket in rows)
    longest = max(rows[-1]["edges"][0], earlier.config.max_source_tokens if earlier else 0)
    config = TranslatorConfig(
        model=earlier.config.model if earlier else model,
        languages=data.languages,
        max_source_tokens=longest,
        length_ratio=round(ratio, 3),
        pretrained=earlier.config.pretrained if earlier else None,
        is_fine_tuned=earlier is not None,
    )

    def build() -> TokenModel:
        built = config.build(data.vocabulary)
        if earlier:
            built.load_state_dict(earlier.model.state_dict())
        elif seeds and isinstance(built, EncoderDecoder):
            seed_with_vectors(built.encoder_weight, data.vocabulary.source, seeds[0])
            seed_with_vectors(built.target_table, data.vocabulary.target, seeds[-1])
        elif data.lexicon and isinstance(built, Transformer):
            draw_translations_together(built, data.lexicon)
        return built

    layer = data.vocabulary.text_layer(data.languages)
    dev = data.vocabulary.encode(*data.dev_text, layer)
    check_lengths(*dev)

    def validate(trained: TokenModel, precision: torch.dtype) -> dict[str, float]:
        total, tokens = sentence_scores(trained, *dev, precision=precision).sum(), len(dev[1].ids)
        figures = {"dev_loss": -total / tokens, "dev_perplexity": perplexity(total, tokens)}
        if settings.best_by == "chrf":
            from nmtflow.evaluation.scores import chrf

            output = Translator(config, data.vocabulary, trained).translate(data.dev_text[0], separate=True, beam=1)
            figures["dev_chrf"] = chrf(output, data.dev_text[1])
        return figures

    batches = BucketBatches(*data.train, data.buckets, settings.batch_tokens, settings.batch_sentences, settings.seed)
    loss = TokenLoss(settings.label_smoothing, settings.softmax_samples)
    job = Job(build, batches, loss, validate, batches.largest(), prefetches=True)
    if data.lexicon and isinstance(data.vocabulary.source, PieceTokenizer):
        job.batch = VariedBatches(batches, data.vocabulary, data.lexicon, settings)
    if layer.knows_marks and data.lexicon:
        job.batch = MarkedBatches(job.batch, data.vocabulary, data.lexicon, settings.seed)
    if earlier and config.pretrained:
        job = with_adapters(job, earlier, data.vocabulary, settings.label_smoothing)
    return config, job
