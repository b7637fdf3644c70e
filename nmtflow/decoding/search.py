"""The host's loop for beam search, greedy search and sampling, with any decoder."""

from typing import Any

import numpy as np
import torch

from nmtflow.decoding.beam import Beam, Finished, Hypothesis
from nmtflow.decoding.rules import Constraints, charge
from nmtflow.decoding.strategies import Strategy
from nmtflow.models.decoder import Decoder


@torch.inference_mode()
def search(
    decoder: Decoder,
    state: Any,
    first_token: int,
    strategy: Strategy,
    constraints: Constraints,
    finished: Finished,
) -> list[list[Hypothesis]]:
    """The `n_best` outputs for each sentence of `state`. Only live hypotheses are computed."""
    sentences = np.arange(len(constraints.limits))
    beam = Beam.start(sentences.repeat(strategy.first_hypotheses), first_token)
    while len(beam.sentences):
        log_probabilities, state = decoder.step(state, beam.parents, beam.tokens[:, -1])
        penalties = constraints.apply(log_probabilities, beam)
        choices = strategy.choose(log_probabilities, constraints.blocked, beam, finished)
        beam = beam.extended(choices.parents, constraints.tokens_of(beam, choices), choices.scores)
        if penalties:
            charge(beam, choices, penalties)
        beam = finished.collect(beam)
    return finished.ranked()
