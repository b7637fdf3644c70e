"""All that search, sampling, scoring and attention know of a model.

S is sentences, T positions, R live hypotheses and V the vocabulary.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from nmtflow.batching.batches import Batch
from nmtflow.tokens import OUR_SPECIAL_TOKENS


class Model(nn.Module):
    """Anything that the training loop can train."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class Shortlists(NamedTuple):
    common: np.ndarray  # tokens that every sentence may use
    own: list[np.ndarray]  # and each sentence's others


class Decoder(Model, ABC):
    """Gives natural log-probabilities of target tokens. Threads may share it: all that changes is in the state."""

    special = OUR_SPECIAL_TOKENS
    vocabulary_size: int

    @abstractmethod
    def start(self, source: np.ndarray) -> Any:
        """The state before the first target token, with one hypothesis for each padded source [S, T]."""

    @abstractmethod
    def step(
        self, state: Any, parents: np.ndarray, tokens: np.ndarray, attention: list[Tensor] | None = None
    ) -> tuple[Tensor, Any]:
        """Extends the state's hypotheses `parents` [R] by `tokens` [R].

        Returns the next token's log-probabilities [R, V], which the caller may change, and the new state.
        The old state is used up.
        If `attention` is a list, it receives the source weights [R, 1, T] of each layer, or their mean [R, T].
        """

    @abstractmethod
    def score(self, batch: Batch, precision: torch.dtype = torch.float32) -> np.ndarray:
        """The log-probability of each given target token [S, T]; 0 for padding."""

    def compute_attention(self, batch: Batch) -> np.ndarray:
        """Returns each given target token's weights on the source [S, target T, source T], averaged over layers."""
        sentences = np.arange(len(batch.source))
        # Only the weights are needed, so the output layer gets the smallest shortlist.
        shortlists = Shortlists(np.array([self.special.end]), [np.array([], np.int64)] * len(sentences))
        state, _ = self.narrowed(self.start(batch.source), shortlists)
        steps = []
        for tokens in np.ascontiguousarray(batch.target.T[:-1]):
            layers: list[Tensor] = []
            _, state = self.step(state, sentences, tokens, layers)
            steps.append(torch.stack([weights[: len(sentences)].flatten(1) for weights in layers]).mean(0))
        return torch.stack(steps, 1).cpu().numpy()

    def narrowed(self, state: Any, shortlists: Shortlists) -> tuple[Any, np.ndarray | None]:
        """A first state whose steps score only C tokens of the shortlists, and which those are [S, C].

        A decoder that would gain nothing gives None, and goes on scoring all.
        """
        return state, None


class Ensemble(Decoder):
    """The mean of the probabilities of several decoders with one vocabulary."""

    def __init__(self, members: Sequence[Decoder]) -> None:
        super().__init__()
        self.members = cast(list[Decoder], nn.ModuleList(members))
        self.special = members[0].special
        self.vocabulary_size = members[0].vocabulary_size

    def start(self, source: np.ndarray) -> list[Any]:
        return [member.start(source) for member in self.members]

    def step(
        self, state: list[Any], parents: np.ndarray, tokens: np.ndarray, attention: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Any]]:
        steps = [member.step(own, parents, tokens, attention) for member, own in zip(self.members, state, strict=True)]
        log_probabilities, states = zip(*steps, strict=True)
        return _log_mean_exp(log_probabilities), list(states)

    def narrowed(self, state: list[Any], shortlists: Shortlists) -> tuple[list[Any], np.ndarray | None]:
        narrowed = [member.narrowed(own, shortlists) for member, own in zip(self.members, state, strict=True)]
        states, tokens = zip(*narrowed, strict=True)
        return list(states), tokens[0]

    def score(self, batch: Batch, precision: torch.dtype = torch.float32) -> np.ndarray:
        return _log_mean_exp([torch.from_numpy(member.score(batch, precision)) for member in self.members]).numpy()


def _log_mean_exp(terms: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(terms)).logsumexp(0) - math.log(len(terms))
