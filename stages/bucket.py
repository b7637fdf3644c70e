import logging
from dataclasses import dataclass
from typing import Any, Self

from nmtflow.batching.settings import BucketSettings
from nmtflow.files import read_json, write_json
from nmtflow.layout import BUCKETS, IDS, PLOTS, REPORTS
from nmtflow.pretrained.settings import is_hub_name
from nmtflow.project.outputs import output_folder
from nmtflow.project.params import Params
from nmtflow.recipes.rule import choose_buckets
from nmtflow.stages.inputs import StageInputs

GENERATED_PER_REAL_PAIR = 3
MOST_REPEATS = 8
log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Inputs(StageInputs):
    buckets: BucketSettings
    weights: list[float]  # of each training source

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        skips_padding = params.model.architecture == "transformer" and not is_hub_name(params.train.start_from)
        return cls(
            buckets=choose_buckets(params.recipe, params.buckets, skips_padding),
            weights=[source.weight for source in params.whole_corpus().train],
        )


def run(inputs: Inputs) -> None:
    from nmtflow.batching.buckets import make_buckets, width_counts
    from nmtflow.batching.sequences import Sequences
    from nmtflow.evaluation.plots import plot_lengths

    sides = Sequences.open(IDS / "source"), Sequences.open(IDS / "target")
    buckets = make_buckets(*sides, inputs.buckets, _weighted_sources(read_json(REPORTS / "clean.json"), inputs.weights))
    with output_folder(BUCKETS) as folder:
        buckets.save(folder)
    write_json(REPORTS / "buckets.json", buckets.report)
    with output_folder(PLOTS / "buckets") as plots:
        plot_lengths(plots / "lengths.png", width_counts(*sides, inputs.buckets), buckets.edges)
    waste, too_long = buckets.report["padding_waste"], buckets.report["too_long"]
    log.info("%d buckets, %.0f%% padding; %d pairs are too long for any", len(buckets.edges), 100 * waste, too_long)


def _weighted_sources(cleaned: dict[str, Any], weights: list[float]) -> list[tuple[int, float]]:
    """Real pairs are repeated, so that a mass of generated ones does not drown them."""
    generated = [added["kept"] for added in cleaned.get("generated", {}).values()]
    repeats = min(MOST_REPEATS, max(1, round(sum(generated) / GENERATED_PER_REAL_PAIR / cleaned["kept"])))
    factors = [repeats] * (len(weights) - len(generated)) + [1] * len(generated)
    return [
        (pairs, weight * factor)
        for pairs, weight, factor in zip(cleaned["kept_by_source"], weights, factors, strict=True)
    ]
