import math
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Le

from nmtflow.settings import Amount, Count, Positive, Settings, Whole

PRECISIONS = ("auto", "fp32", "int8")


@dataclass(kw_only=True)
class SearchSettings(Settings):
    beam: Annotated[Count, Le(1000)] = 5
    length_penalty: Amount = 1.0
    margin: Positive | None = 3.0
    shortlist: bool = True
    n_best: Annotated[Count, Le(1000)] = 1
    sample: bool = False
    temperature: Positive = 1.0
    top_k: Count | None = None
    top_p: Annotated[Positive, Le(1)] = 1.0
    seed: Whole = 1

    @property
    def width(self) -> int:
        return self.n_best if self.sample else max(self.beam, self.n_best)

    @property
    def pruning_margin(self) -> float:
        return self.margin if self.margin and self.wants_only_the_best else math.inf

    @property
    def wants_only_the_best(self) -> bool:
        """If so, search may skip what is unlikely to win."""
        return self.n_best == 1 and not self.sample
