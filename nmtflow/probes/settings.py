from dataclasses import dataclass, field
from typing import Literal

from nmtflow.models.settings import RecurrentSettings
from nmtflow.settings import Count, Settings
from nmtflow.training.settings import LoopSettings


@dataclass(kw_only=True)
class ProbeEntry(Settings):
    task: Literal["regression", "countdown", "adding", "running_sum", "reverse"]
    length: Count = 10
    truncation: Count | None = None
    batch_size: Count = 64
    model: RecurrentSettings = field(default_factory=RecurrentSettings)
    training: LoopSettings = field(default_factory=LoopSettings)

    def __post_init__(self) -> None:
        if self.task == "adding" and self.length < 2:
            raise ValueError("the adding problem needs a length of at least 2")
