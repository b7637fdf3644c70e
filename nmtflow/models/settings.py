from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Le

from nmtflow.settings import Count, Settings, Share

Cell = Literal["gru", "lstm", "tanh", "irnn"]
Depth = Annotated[Count, Le(100)]


@dataclass(kw_only=True)
class RecurrentSettings(Settings):
    cell: Cell = "lstm"
    layers: Depth = 2
    size: Annotated[Count, Le(8192)] = 256
    dropout: Share = 0.1


@dataclass(kw_only=True)
class ModelSettings(RecurrentSettings):
    architecture: Literal["transformer", "rnn", "tutorial"] = "transformer"
    layers: Depth = 3
    decoder_layers: Depth | None = None
    heads: Count = 4
    feed_forward: Annotated[Count, Le(32768)] = 512
    rotary: bool = False
    bidirectional: bool = True
    attention: Literal["dot", "additive"] = "dot"
    own_output_rate: float = 0.0

    def __post_init__(self) -> None:
        if self.architecture != "tutorial" and (self.size % self.heads or self.size % 2):
            raise ValueError(f"size ({self.size}) must be even and a multiple of heads ({self.heads})")
        if self.architecture == "transformer" and self.rotary and self.size % (2 * self.heads):
            raise ValueError(f"with rotary positions, size ({self.size}) must be a multiple of twice the heads")
        if not 0 <= self.own_output_rate <= 1:
            raise ValueError("own_output_rate is a probability, from 0 to 1")
        if self.own_output_rate and self.architecture != "tutorial":
            raise ValueError("own_output_rate needs the step-by-step decoder of the tutorial architecture")
        if self.architecture == "tutorial" and self.decoder_layers not in (None, self.layers):
            raise ValueError("the tutorial architecture needs as many decoder_layers as layers")


@dataclass(kw_only=True)
class LanguageModelSettings(RecurrentSettings):
    tied: bool = True
    weight_dropout: Share = 0.0
    word_dropout: Share = 0.0


@dataclass(kw_only=True)
class PretrainedSettings(Settings):
    name: str
    revision: str  # a commit, or the fingerprint of a folder
    network: dict[str, Any]  # its own config.json
    source_prefix: list[str]  # the pieces before every source: a task or a language code
    target_prefix: list[str]  # the decoder's start token, then any language code
    tied: bool  # whether the output layer is the table of embeddings
