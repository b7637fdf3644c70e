from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Le

from nmtflow.settings import Count, Positive, Settings, Texts

BACK_TRANSLATED = "bt"  # the tag before such a pair's source
Beam = Annotated[Count, Le(1000)]


@dataclass(kw_only=True)
class GenerationSettings(Settings):
    model: str | None = None
    text: Texts = field(default_factory=list)
    fine_tune: bool = True
    minutes: Positive | None = None
    beam: Beam = 1
    weight: Annotated[Positive, Le(1000)] = 1.0

    @property
    def is_on(self) -> bool:
        return bool(self.model or self.text)


@dataclass(kw_only=True)
class DistillationSettings(GenerationSettings):
    def __post_init__(self) -> None:
        if self.text and not self.model:
            raise ValueError("name the teacher that is to translate the text, as in model: hf:google-t5/t5-small")


@dataclass(kw_only=True)
class BackTranslationSettings(GenerationSettings):
    beam: Beam = 5

    def __post_init__(self) -> None:
        if self.model and not self.text:
            raise ValueError("name the text, in the target language, that the model is to translate")
