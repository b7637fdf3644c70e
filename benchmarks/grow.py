"""Grows a trained 256-wide Transformer into a 6+6 × 512 one that translates nearly alike, for timing.

Each feature and head is doubled, and each feed-forward unit repeated. The added layers have random weights, but their
last matrices are zero. So it costs what a large model costs and ends its sentences as a trained one does, while its
quality, and what int8 does to that, are the small model's.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from nmtflow import Translator
from nmtflow.alignment.learn import learn_lexicon
from nmtflow.batching.sequences import Sequences
from nmtflow.models.store import save_model


def grown(name: str, small: Tensor, shape: torch.Size, head_size: int) -> Tensor:
    """Feature i of the stream becomes 2i and 2i + 1. Only 2i is read, since it gets the old code for its position."""
    if name.endswith("_table"):
        return small.repeat_interleave(2, 1) / math.sqrt(2)  # embeddings are scaled by the root of their size
    if name == "decoder_gain":
        return _on_even_features(small) * math.sqrt(2)
    if name.endswith("gain"):
        return small.repeat_interleave(2)
    if name.endswith(".narrow"):
        copies = shape[1] // small.shape[1]
        return small.repeat(1, copies).repeat_interleave(2, 0) / copies
    if name.endswith(".widen"):
        return _on_even_features(small).repeat(shape[0] // len(small), 1)
    if name.endswith(".out"):
        heads = small.unflatten(1, (-1, head_size)).repeat_interleave(2, 1).flatten(1)
        return heads.repeat_interleave(2, 0) / 2
    return _on_even_features(small).unflatten(0, (-1, head_size)).repeat_interleave(2, 0).flatten(0, 1)


def _on_even_features(weight: Tensor) -> Tensor:
    return torch.stack([weight, torch.zeros_like(weight)], -1).flatten(-2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, help="a project that has trained the small model")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    small = Translator.load(options.project / "models/translator", "cpu")
    settings = small.config.model
    larger = replace(settings, layers=6, decoder_layers=6, size=2 * settings.size, heads=2 * settings.heads)
    config = replace(small.config, model=replace(larger, feed_forward=4 * larger.size))
    torch.manual_seed(0)
    model = config.build(small.vocabulary)
    weights = model.state_dict()
    for name, weight in small.model.state_dict().items():
        weights[name].copy_(grown(name, weight, weights[name].shape, settings.size // settings.heads))
    lexicon = small.lexicon
    if not lexicon:
        sides = (Sequences.open(options.project / "data/ids" / side) for side in ("source", "target"))
        lexicon = learn_lexicon(*sides, (model.vocabulary_size, model.vocabulary_size), shared_ids=True)
    save_model(options.out, config, small.vocabulary, model, lexicon)


if __name__ == "__main__":
    main()
