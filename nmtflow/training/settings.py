from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Le

from nmtflow.models.settings import LanguageModelSettings
from nmtflow.settings import Amount, Count, Positive, Settings, Share, Whole
from nmtflow.vocab.settings import TokenizerSettings


@dataclass(kw_only=True)
class LoopSettings(Settings):
    max_steps: Count | None = 4000
    max_minutes: Positive | None = None
    seed: Whole = 1
    optimizer: Literal["muon", "adamw", "sgd", "momentum", "nesterov", "adagrad", "rmsprop"] = "muon"
    learning_rate: Positive = 0.004
    weight_decay: Amount = 0.05
    schedule: Literal["linear", "inverse_sqrt", "constant", "plateau"] = "linear"
    warmup_steps: Whole = 50
    decay_share: Annotated[Positive, Le(1)] = 0.7
    plateau_factor: Annotated[Positive, Le(1)] = 0.99
    clip: Literal["norm", "value", "none"] = "norm"
    clip_at: Positive = 1.0
    accumulate: Count = 1
    average_decay: Share = 0.0
    validate_every: Count = 500
    keep_best: bool = False
    patience: Count | None = None
    log_every: Count = 25
    checkpoint_every: Count = 500
    keep_checkpoints: Count = 3
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    retrains: Whole = 0

    def __post_init__(self) -> None:
        if self.max_steps is None and self.max_minutes is None:
            raise ValueError("set max_steps, max_minutes or both")

    @property
    def attempt(self) -> str:
        """Names the limits, which can be raised without making it another run."""
        return f"steps-{self.max_steps or 'any'}-minutes-{self.max_minutes or 'any'}"

    def unshaping(self) -> set[str]:
        names = {"max_steps", "max_minutes", "log_every", "checkpoint_every", "keep_checkpoints"}
        names |= {"device", "precision", "compile", "processes", "machines", "first_machine"}
        validation_steers = self.keep_best or self.patience or self.schedule == "plateau"
        return names if validation_steers else names | {"validate_every", "best_by"}


@dataclass(kw_only=True)
class TokenLoopSettings(LoopSettings):
    batch_tokens: Count = 2048
    batch_sentences: Count | None = None
    label_smoothing: Share = 0.0
    softmax_samples: Count | None = None


@dataclass(kw_only=True)
class TrainSettings(TokenLoopSettings):
    label_smoothing: Share = 0.1
    phrase_batches: Whole = 0
    phrase_share: Share = 0.0
    swap_share: Share = 0.0
    name_share: Share = 0.0
    split_share: Share = 0.0
    rehearsal_share: Share = 0.4
    best_by: Literal["perplexity", "chrf"] = "perplexity"
    start_from: str | None = None
    seed_embeddings: str | None = None
    processes: Count = 1
    machines: Count = 1
    first_machine: str = "127.0.0.1:29500"


@dataclass(kw_only=True)
class LanguageModelEntry(Settings):
    train: str
    dev: str
    test: str
    stream: bool = True
    truncation: Count = 35
    vocab: TokenizerSettings = field(default_factory=TokenizerSettings)
    model: LanguageModelSettings = field(default_factory=LanguageModelSettings)
    training: TokenLoopSettings = field(default_factory=TokenLoopSettings)

    def unshaping(self) -> set[str]:
        return {"train", "dev", "test"}  # what the texts hold counts, not where they lie
