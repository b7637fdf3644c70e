"""Trains a model whose only job is to generate pairs: a teacher, or a backward model."""

import shutil
from dataclasses import asdict
from pathlib import Path

from nmtflow.alignment.learn import MOST_PAIRS, learn_lexicon
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.batching.settings import BucketSettings
from nmtflow.corpus.lines import text_bytes
from nmtflow.decoding.translator import Translator
from nmtflow.files import fingerprint, model_fingerprint
from nmtflow.generation.cache import get_cache_directory
from nmtflow.generation.corpus import Corpus
from nmtflow.models.settings import ModelSettings
from nmtflow.models.store import save_model
from nmtflow.progress import progress
from nmtflow.recipes.applying import choose_for
from nmtflow.recipes.rule import choose_buckets, choose_vocab
from nmtflow.recipes.settings import LONGEST_PAIR, RecipeSettings
from nmtflow.training.session import training_session
from nmtflow.training.settings import TrainSettings
from nmtflow.training.translation import TranslationData, translation_job
from nmtflow.vocab.encode import encode_pairs
from nmtflow.vocab.learn import adapt_vocabulary, learn_vocabulary
from nmtflow.vocab.settings import VocabSettings


def trained_model(
    label: str, corpus: Corpus, recipe: RecipeSettings, parent: Path | None, device: str, store: Path
) -> Path:
    """Its folder under `store`. A finished model is reused, and an interrupted training goes on."""
    origin = corpus.languages, corpus.files("train"), corpus.files("dev"), parent and model_fingerprint(parent)
    work = get_cache_directory(store, origin, recipe.minutes, recipe.gflops)
    if (work / "model").exists():
        return work / "model"

    earlier = Translator.load(parent, "cpu") if parent else None
    data = _prepared(corpus, recipe, earlier, work / "run")
    chosen = choose_for(recipe, ModelSettings(), TrainSettings(device=device), data, earlier)  # type: ignore[arg-type]
    config, job = translation_job(data, chosen.model, chosen.train, earlier)
    run = work / "run" / fingerprint(asdict(chosen.model), data.vocabulary.target.pieces)
    with progress(label) as show:

        def listen(step: int, figures: dict[str, float]) -> None:
            show(figures["done"], f"step {step}, loss {figures['loss']:.4g}")

        with training_session(run, job, chosen.train, [listen]) as trained:
            save_model(work / "model", config, data.vocabulary, trained.model, None if parent else data.lexicon)
    shutil.rmtree(work / "run")
    return work / "model"


def _prepared(corpus: Corpus, recipe: RecipeSettings, earlier: Translator | None, folder: Path) -> TranslationData:
    texts = corpus.files("train")
    if earlier:
        vocabulary, _ = adapt_vocabulary(earlier.vocabulary, texts, corpus.languages, VocabSettings(), ())
    else:
        vocabulary = learn_vocabulary(texts, choose_vocab(recipe, VocabSettings(), text_bytes(texts[1])))
    folder.mkdir(parents=True, exist_ok=True)
    prefixes = [folder / "source", folder / "target"]
    encode_pairs(texts, vocabulary, corpus.languages, prefixes)
    sources, targets = map(Sequences.open, prefixes)
    buckets = make_buckets(
        sources, targets, choose_buckets(recipe, BucketSettings(max_tokens=LONGEST_PAIR), not earlier)
    )
    samples = [Sequences.read_sample(prefix, MOST_PAIRS) for prefix in prefixes]
    lexicon = learn_lexicon(samples[0], samples[1], (len(vocabulary.source), len(vocabulary.target)), vocabulary.joint)
    return TranslationData(corpus.languages, vocabulary, (sources, targets), buckets, corpus.lines("dev"), lexicon)
