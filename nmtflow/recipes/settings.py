from dataclasses import dataclass, field, replace
from typing import Any, Self

from nmtflow.settings import Positive, Settings, merged

AUTO = "auto"
MIN_GPU_GFLOPS = 20_000
LONGEST_PAIR = 256  # in tokens; a small vocabulary spells a sentence in many
_BY_SECTION = {
    "vocab": "size",
    "buckets": "count",
    "model": "layers decoder_layers size heads feed_forward dropout rotary",
    "train": "max_steps max_minutes batch_tokens learning_rate weight_decay warmup_steps phrase_batches phrase_share "
    "swap_share name_share split_share keep_best validate_every log_every checkpoint_every",
}
CHOOSABLE = [f"{section}.{key}" for section, keys in _BY_SECTION.items() for key in keys.split()]


@dataclass(kw_only=True)
class RecipeSettings(Settings):
    minutes: Positive | None = None
    gflops: Positive = 900.0  # of two fast cores
    launch_microseconds: Positive = 1.0  # of a kernel in a CUDA graph; unused on a CPU
    chooses: list[str] = field(default_factory=list)  # the settings that are `auto`

    @property
    def is_for_gpu(self) -> bool:
        return self.gflops >= MIN_GPU_GFLOPS

    def only(self, *prefixes: str) -> Self:
        """As far as it concerns the settings whose names start so."""
        names = [name for name in self.chooses if name.startswith(prefixes)]
        return replace(self, chooses=names) if names else type(self)()

    def filled[S: Any](self, section: str, stated: S, **chosen: Any) -> S:
        """The section with those of the chosen values that are `auto` in it."""
        return replace(stated, **{key: value for key, value in chosen.items() if f"{section}.{key}" in self.chooses})


def all_auto() -> dict[str, Any]:
    return {section: dict.fromkeys(keys.split(), AUTO) for section, keys in _BY_SECTION.items()}


def with_auto_settings(values: dict[str, Any], minutes: float | None) -> dict[str, Any]:
    """Returns the parameters `values` with every choosable setting `auto`, for a budget of `minutes`."""
    return merged(merged(values, all_auto()), {"recipe": {"minutes": minutes}, "buckets": {"max_tokens": LONGEST_PAIR}})
