"""The two ways to choose next tokens. S is sentences, R live hypotheses and V the vocabulary."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmtflow.decoding.beam import Beam, Finished
from nmtflow.decoding.settings import SearchSettings
from nmtflow.hardware import to_device
from nmtflow.ops.ranking import Choices, best_continuations


class BeamSearch:
    """Each sentence keeps its likeliest continuations, as many as it has open slots. A beam of 1 is greedy."""

    first_hypotheses = 1

    def choose(self, log_probabilities: Tensor, blocked: Tensor, beam: Beam, finished: Finished) -> Choices:
        return best_continuations(
            log_probabilities,
            blocked,
            beam.sentences,
            beam.scores,
            finished.open_slots,
            finished.rivals(beam),
            finished.margin,
        )


class Sampling:
    """Each hypothesis draws one token. A sentence has its own generator, so its batch makes no difference."""

    def __init__(self, settings: SearchSettings, generators: Sequence[np.random.Generator]) -> None:
        self.settings = settings
        self.generators = generators
        self.first_hypotheses = settings.n_best

    def choose(self, log_probabilities: Tensor, blocked: Tensor, beam: Beam, finished: Finished) -> Choices:
        settings = self.settings
        allowed = log_probabilities.masked_fill(blocked[to_device(beam.sentences, blocked.device)], -torch.inf)
        chances = (allowed / settings.temperature).softmax(1)
        if settings.top_k or settings.top_p < 1:
            chances, ranked = chances.topk(min(settings.top_k or chances.shape[1], chances.shape[1]))
            share_before = (chances.cumsum(1) - chances) / chances.sum(1, keepdim=True)
            tokens = ranked.gather(1, self._draw(chances.masked_fill(share_before >= settings.top_p, 0), beam))
        else:
            tokens = self._draw(chances, beam)
        scores = beam.scores + log_probabilities.gather(1, tokens)[:, 0].cpu().numpy()
        return Choices(np.arange(len(scores)), tokens[:, 0].cpu().numpy(), scores)

    def _draw(self, chances: Tensor, beam: Beam) -> Tensor:
        """A column [R, 1] for each row, in proportion to its chances."""
        live = zip(*np.unique(beam.sentences, return_counts=True), strict=True)
        uniform = np.concatenate([self.generators[sentence].random((count, 1)) for sentence, count in live])
        cumulative = chances.cumsum(1, dtype=torch.float64)
        return torch.searchsorted(cumulative, to_device(uniform, chances.device) * cumulative[:, -1:], right=True)


Strategy = BeamSearch | Sampling
