from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Le

from nmtflow.settings import Amount, Count, Positive, Settings, Whole


@dataclass(kw_only=True)
class VectorSettings(Settings):
    method: Literal["skipgram", "cbow", "counts"] = "skipgram"
    size: Annotated[Count, Le(4096)] = 100
    window: Annotated[Count, Le(100)] = 5
    negatives: Annotated[Count, Le(100)] = 5
    sample: Amount = 1e-3
    min_count: Count = 5
    epochs: Count = 5
    learning_rate: Positive = 0.025
    ppmi: bool = True
    threads: Count | None = None
    seed: Whole = 1
    max_tokens: Count | None = None


@dataclass(kw_only=True)
class StageVectorSettings(VectorSettings):
    threads: Count | None = 1  # for each language; one thread gives the same bytes every time
    max_tokens: Count | None = 20_000_000
