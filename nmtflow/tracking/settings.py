import re
from dataclasses import dataclass

from nmtflow.settings import Amount, Settings


@dataclass(kw_only=True)
class PromotionSettings(Settings):
    name: str | None = None
    margin: Amount = 0.2
    least_bleu: Amount = 5.0

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"[\w.-]+", self.name):
            raise ValueError("name takes letters, digits, -, _ and .")
