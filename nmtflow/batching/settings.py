import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

from annotated_types import Le

from nmtflow.settings import Count, Settings

MAX_TOKENS = 2048  # in a sentence that is trained on or scored whole
Length = Annotated[Count, Le(MAX_TOKENS)]


@dataclass(kw_only=True)
class BucketSettings(Settings):
    count: Annotated[Count, Le(100)] = 8
    max_tokens: Length = 128
    edges: list[tuple[Length, Length]] | None = None

    def __post_init__(self) -> None:
        if self.edges is not None and not 0 < len(self.edges) <= 100:
            raise ValueError("edges takes 1 to 100 pairs, or null to fit them to the data")
        if any(a[0] > b[0] or a[1] > b[1] for a, b in pairwise(self.edges or [])):
            raise ValueError("edges must grow from each bucket to the next")


def batch_count(bucket: dict[str, Any], tokens: int, sentences: int | None) -> int:
    """In an epoch. Once padded, a batch has at most three times `tokens`."""
    mean = max(bucket["source_tokens"], bucket["target_tokens"]) / bucket["pairs"]
    rows = sentences or max(1, int(tokens / max(mean, max(bucket["edges"]) / 3)))
    return math.ceil(bucket["pairs_per_epoch"] / rows)
