"""Chooses the settings that are `auto`. The constants were fitted on dev sets; docs/performance.md says which."""

import math
from dataclasses import dataclass
from typing import Any

from nmtflow.batching.settings import BucketSettings, batch_count
from nmtflow.models.settings import ModelSettings
from nmtflow.recipes.costs import estimate_step_cost
from nmtflow.recipes.settings import RecipeSettings
from nmtflow.training.settings import TrainSettings
from nmtflow.vocab.settings import VocabSettings

BYTES_PER_TOKEN = 4
PRETRAINED_EPOCHS = 2
FINE_TUNING_EPOCHS = 6
MOST_EPOCHS = 60
LONGEST_MINUTES = 1.2  # times the budget, on a machine that turns out slower than it measured
_BASE_SIZE = 512
_BASE_BATCH_TOKENS = 25_000
_PRETRAINED_PATIENCE = 4  # times the usual time: such a model is large, and worth the wait
_FEWEST_STEPS = 30


@dataclass
class Parent:
    """The model that is fine-tuned."""

    model: ModelSettings
    weights: int
    is_pretrained: bool


@dataclass
class Chosen:
    model: ModelSettings
    train: TrainSettings
    minutes: float | None  # an estimate


def choose_vocab(recipe: RecipeSettings, stated: VocabSettings, target_bytes: int) -> VocabSettings:
    """Each piece must be seen often enough, and a small model cannot pay for a large output layer."""
    tokens = target_bytes / BYTES_PER_TOKEN
    size = min(55 * tokens ** (1 / 3), _size(recipe, tokens) ** 2 / 6)
    is_fitted = stated.kind in ("bpe", "unigram")
    return recipe.filled("vocab", stated, size=_rounded(size, 500, 1500, 40_000)) if is_fitted else stated


def choose_buckets(recipe: RecipeSettings, stated: BucketSettings, skips_padding: bool) -> BucketSettings:
    """A batch of mixed lengths teaches more, if its padding costs nothing."""
    return recipe.filled("buckets", stated, count=2 if skips_padding and not recipe.is_for_gpu else 16)


def choose(
    recipe: RecipeSettings,
    model: ModelSettings,
    train: TrainSettings,
    buckets: list[dict[str, Any]],
    pieces: int,
    parent: Parent | None = None,
) -> Chosen:
    """`buckets` are the rows of their report."""
    if not recipe.chooses:
        return Chosen(parent.model if parent else model, train, None)
    rows = [row for row in buckets if row["pairs_per_epoch"]]
    tokens = sum(row["target_tokens"] for row in rows)
    epoch_tokens = sum(row["target_tokens"] * row["pairs_per_epoch"] / row["pairs"] for row in rows)
    is_pretrained = bool(parent and parent.is_pretrained)
    is_new_transformer = not parent and model.architecture == "transformer"
    if parent:
        model = parent.model
    elif is_new_transformer:
        model = _shape(recipe, model, _size(recipe, tokens), keeps_size=bool(train.seed_embeddings))

    length = tokens / sum(row["pairs"] for row in rows)
    pretrained_weights = parent.weights if parent and is_pretrained else None
    batch_seconds, token_seconds = estimate_step_cost(recipe, model, pieces, length, pretrained_weights)
    seconds = _seconds(recipe, tokens) * (_PRETRAINED_PATIENCE if is_pretrained and not recipe.minutes else 1)
    most_epochs = PRETRAINED_EPOCHS if is_pretrained else FINE_TUNING_EPOCHS if parent else MOST_EPOCHS
    most_epochs *= 2 if recipe.minutes else 1
    seen_tokens = min(seconds / token_seconds, most_epochs * epoch_tokens)
    train = recipe.filled(
        "train", train, batch_tokens=_batch_tokens(seen_tokens, batch_seconds / token_seconds, parent)
    )

    batches = sum(batch_count(row, train.batch_tokens, train.batch_sentences) for row in rows)
    epoch_steps = batches / train.accumulate / train.processes / train.machines
    step_seconds = train.accumulate * (batch_seconds + epoch_tokens / batches * token_seconds)
    steps = max(_FEWEST_STEPS, round(min(seconds / step_seconds, most_epochs * epoch_steps)))
    epochs = steps / epoch_steps
    if is_new_transformer:
        model = recipe.filled("model", model, dropout=_dropout(epochs, tokens, model.size))
    learning = _learning(model, train, parent, epochs, steps, tokens)
    if _has_stated_limit(recipe, train):  # which may be short, and can be raised without changing anything else
        learning |= {"phrase_batches": 0, "warmup_steps": min(30, learning.get("warmup_steps", 30))}
    train = recipe.filled("train", train, max_steps=steps, **learning, **_housekeeping(recipe, steps, step_seconds))
    minutes = min((train.max_steps or math.inf) * step_seconds / 60, train.max_minutes or math.inf)
    return Chosen(model, train, minutes)


def _has_stated_limit(recipe: RecipeSettings, train: TrainSettings) -> bool:
    limits = {"train.max_steps": train.max_steps, "train.max_minutes": train.max_minutes}
    return any(limit and name not in recipe.chooses for name, limit in limits.items())


def _seconds(recipe: RecipeSettings, tokens: float) -> float:
    """Without a budget, a small corpus gets minutes and WMT hours."""
    return 60 * (recipe.minutes or max(2, 9 * (tokens / 1e6) ** 0.25, tokens / 5e6))


def _size(recipe: RecipeSettings, tokens: float) -> int:
    """As wide as the time can train, and the text can fill."""
    work = _seconds(recipe, tokens) * recipe.gflops * 1e9
    return _rounded(min(168 * (work / 2e14) ** 0.28, 192 * (tokens / 1e5) ** 0.15), 32, 96, _BASE_SIZE)


def _shape(recipe: RecipeSettings, stated: ModelSettings, size: int, keeps_size: bool) -> ModelSettings:
    if keeps_size or "model.size" not in recipe.chooses:
        size = stated.size
    heads = stated.heads
    if "model.heads" not in recipe.chooses:
        size = math.ceil(size / heads) * heads
    elif size % 32 == 0:
        heads = size // 64 if size >= 256 and size % 64 == 0 else size // 32
    return recipe.filled(
        "model",
        stated,
        size=size,
        heads=heads,
        layers=_rounded(size // 80 + 1, 1, 2, 6),
        decoder_layers=_rounded(size / 92, 1, 2, 6),
        feed_forward=size * _rounded(size / 128, 1, 2, 4),
        rotary=size % (2 * heads) == 0,
    )


def _batch_tokens(seen_tokens: float, overhead_tokens: float, parent: Parent | None) -> int:
    """Small, so that a short run has many steps; but large enough to keep the machine busy.

    `overhead_tokens` take as long as a step's fixed cost.
    """
    busy = 2 * overhead_tokens
    most = 2048 if parent and parent.is_pretrained else _BASE_BATCH_TOKENS
    return _rounded(max(0.5 * seen_tokens**0.5, min(busy, seen_tokens / 2000)), 64, 1024, most)


def _scarcity(epochs: float, tokens: int) -> float:
    """From 0 to 1: how far the corpus is so small, and seen so often, that it needs varying."""
    return min(1, epochs / 15) * min(1, max(0, math.log10(5e5 / tokens) / 0.55))


def _dropout(epochs: float, tokens: int, size: int) -> float:
    """In a small corpus, varied pairs do its work better."""
    for_repeats = min(0.15, 0.005 * epochs) * (1 - 0.8 * _scarcity(epochs, tokens))
    return round(max(for_repeats, min(0.1, (size - 256) / 2560)), 2)


def _learning(
    model: ModelSettings, train: TrainSettings, parent: Parent | None, epochs: float, steps: int, tokens: int
) -> dict[str, Any]:
    if parent and parent.is_pretrained:
        return {"warmup_steps": 10, "keep_best": True}
    scarcity = _scarcity(epochs, tokens)
    variation = {"phrase_share": round(0.4 * scarcity, 2), "swap_share": round(0.25 * scarcity, 2)}
    if parent:
        return variation | {"learning_rate": round(0.25 / model.size, 5), "weight_decay": 0.0, "warmup_steps": 20}
    if model.architecture != "transformer" or train.optimizer != "muon":
        return variation
    return variation | {
        "learning_rate": round(0.009 * (128 / model.size) ** 1.1, 4),
        "weight_decay": round(min(0.15, 0.03 + 0.008 * epochs), 2),
        "name_share": round(0.005 + 0.005 * scarcity, 3),
        "split_share": round(0.05 * scarcity, 2),
        "warmup_steps": max(30, steps // 100),
        "phrase_batches": min(500, steps // 8),
    }


def _housekeeping(recipe: RecipeSettings, steps: int, step_seconds: float) -> dict[str, Any]:
    budget = recipe.minutes if "train.max_steps" in recipe.chooses else None  # stated steps are all taken
    return {
        "max_minutes": round(LONGEST_MINUTES * budget, 3) if budget else None,
        "validate_every": _rounded(steps / 6, 10, 10, 5000),
        "log_every": _rounded(steps / 100, 5, 5, 100),
        "checkpoint_every": _rounded(45 / step_seconds, 10, 10, 1000),
    }


def _rounded(value: float, multiple: int, least: int, most: int) -> int:
    return min(most, max(least, round(value / multiple) * multiple))
