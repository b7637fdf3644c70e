"""The hypotheses of a batch: those still growing, and those that have ended. S is sentences and R live hypotheses."""

from typing import NamedTuple

import numpy as np

from nmtflow.decoding.settings import SearchSettings


class Hypothesis(NamedTuple):
    ids: list[int]  # without the end token
    log_probability: float  # with the end token; never tempered, penalised or divided by length


class Beam(NamedTuple):
    """A row for each hypothesis, sentence after sentence."""

    sentences: np.ndarray  # [R] whose hypothesis it is
    parents: np.ndarray  # [R] the row that it grew from, in the beam before
    tokens: np.ndarray  # [R, steps + 1] from the start token on
    scores: np.ndarray  # [R] log-probabilities less `penalties`
    penalties: np.ndarray  # [R] what rules have taken off so far

    @classmethod
    def start(cls, sentences: np.ndarray, token: int) -> Beam:
        count = len(sentences)
        return cls(sentences, sentences, np.full((count, 1), token), np.zeros(count), np.zeros(count))

    @property
    def steps(self) -> int:
        return self.tokens.shape[1] - 1

    def extended(self, parents: np.ndarray, tokens: np.ndarray, scores: np.ndarray) -> Beam:
        longer = np.concatenate([self.tokens.take(parents, axis=0), tokens[:, None]], axis=1)
        return Beam(self.sentences[parents], parents, longer, scores, self.penalties[parents])

    def subset(self, rows: np.ndarray) -> Beam:
        return Beam(*(field[rows] for field in self))


class Finished:
    """The stopping rule. A hypothesis that ends keeps its slot, so a sentence's beam narrows until none is left.

    With a margin, a hypothesis is also dropped once it falls that far behind the best, live or ended. An ended one
    has stopped paying for tokens, which favours short outputs; `at_equal_length` makes up for that.
    """

    def __init__(self, sentences: int, end: int, settings: SearchSettings, at_equal_length: bool = False) -> None:
        self.end = end
        self.settings = settings
        self.margin = settings.pruning_margin
        self.open_slots = np.full(sentences, settings.width)
        self._rival_penalty = settings.length_penalty if at_equal_length else 0
        self._best_scores = np.full(sentences, -np.inf)  # divided by length to that power
        self._ended: list[list[tuple[float, Hypothesis]]] = [[] for _ in range(sentences)]

    def rivals(self, beam: Beam) -> np.ndarray:
        """The score of each sentence's best ended hypothesis, to compare with the beam's continuations."""
        return self._best_scores * (beam.steps + 1) ** self._rival_penalty

    def collect(self, beam: Beam) -> Beam:
        """Keeps the hypotheses that have just ended, and returns the others."""
        has_ended = beam.tokens[:, -1] == self.end
        rows = has_ended.nonzero()[0].tolist()
        for row in rows:
            sentence = beam.sentences[row]
            score = float(beam.scores[row])
            hypothesis = Hypothesis(beam.tokens[row, 1:-1].tolist(), score + float(beam.penalties[row]))
            self._ended[sentence].append((score / beam.steps**self.settings.length_penalty, hypothesis))
            self._best_scores[sentence] = max(self._best_scores[sentence], score / beam.steps**self._rival_penalty)
            self.open_slots[sentence] -= 1
        return beam.subset(~has_ended) if rows else beam

    def ranked(self) -> list[list[Hypothesis]]:
        """Each sentence's `n_best`, by score for their length."""
        orders = (sorted(ended, key=lambda entry: -entry[0]) for ended in self._ended)
        return [[hypothesis for _, hypothesis in order[: self.settings.n_best]] for order in orders]
