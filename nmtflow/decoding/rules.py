"""What a hypothesis may say next. S is sentences, R live hypotheses and C the tokens that are scored."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from nmtflow.decoding.beam import Beam
from nmtflow.hardware import to_device
from nmtflow.models.decoder import Decoder
from nmtflow.ops.ranking import Choices

Penalties = dict[tuple[int, int], float]  # by row of the beam and column


class Rule(Protocol):
    """Steers the search for one sentence. Search keeps a state for each hypothesis, and the rule never changes one."""

    @property
    def allowed(self) -> Collection[int]:
        """Tokens that this sentence may use even if they are banned, and that its shortlist must hold."""

    def start(self) -> Any:
        """The state of the empty hypothesis."""

    def advance(self, state: Any, token: int) -> Any:
        """The state once `token` is added."""

    def penalties(self, state: Any) -> Mapping[int, float]:
        """How much to take off the score of a few next tokens; `math.inf` forbids one.

        To require a token, penalise the end token until it is there. At the length limit a hypothesis ends anyway.
        """


class Constraints:
    """The banned tokens, length limits and rules of a batch.

    With shortlists, `tokens` [S, C] says which token each column stands for. The end token's is the same in all.
    """

    def __init__(
        self,
        decoder: Decoder,
        limits: np.ndarray,
        banned: Sequence[int],
        rules: Sequence[Rule | None] = (),
        tokens: np.ndarray | None = None,
    ) -> None:
        self.end = decoder.special.end
        self.limits = limits
        self.lowest_limit = int(limits.min())
        self.tokens = tokens
        self.rules = {sentence: rule for sentence, rule in enumerate(rules) if rule is not None}
        self.states: dict[int, Any] = {}  # the rules', by row of the last beam
        is_banned = np.zeros(decoder.vocabulary_size, bool)
        is_banned[list(banned)] = True
        if tokens is None:
            blocked = np.tile(is_banned, (len(limits), 1))
            self.end_column = self.end
        else:
            blocked = is_banned[tokens]
            self.end_column = int(np.argmax(tokens[0] == self.end))
            self.columns = {sentence: _positions(tokens[sentence]) for sentence in self.rules}
        for sentence, rule in self.rules.items():
            allowed = list(rule.allowed)
            blocked[sentence, allowed if tokens is None else np.isin(tokens[sentence], allowed)] = False
        self.blocked = to_device(blocked, decoder.device)  # [S, C]

    def apply(self, log_probabilities: Tensor, beam: Beam) -> Penalties:
        """Lowers the next tokens' scores [R, C] in place. Returns what the rules took off."""
        penalties = self._ask_rules(beam) if self.rules else {}
        if penalties:
            rows, columns = to_device(np.array(list(penalties)), log_probabilities.device).T
            log_probabilities[rows, columns] -= log_probabilities.new_tensor(list(penalties.values()))
        if beam.steps >= self.lowest_limit:
            self._force_the_end(log_probabilities, beam)
        return penalties

    def tokens_of(self, beam: Beam, choices: Choices) -> np.ndarray:
        if self.tokens is None:
            return choices.columns
        return self.tokens[beam.sentences[choices.parents], choices.columns]

    def _column(self, sentence: int, token: int) -> int | None:
        return token if self.tokens is None else self.columns[sentence].get(token)

    def _ask_rules(self, beam: Beam) -> Penalties:
        before, self.states = self.states, {}
        penalties = {}
        for row, sentence in enumerate(beam.sentences.tolist()):
            if sentence not in self.rules or beam.steps >= self.limits[sentence]:
                continue
            rule = self.rules[sentence]
            state = rule.advance(before[beam.parents[row]], int(beam.tokens[row, -1])) if beam.steps else rule.start()
            self.states[row] = state
            for token, amount in rule.penalties(state).items():
                if (column := self._column(sentence, token)) is not None:
                    penalties[row, column] = amount
        return penalties

    def _force_the_end(self, log_probabilities: Tensor, beam: Beam) -> None:
        at_limit = np.flatnonzero(self.limits[beam.sentences] <= beam.steps)
        if len(at_limit):
            rows = to_device(at_limit, log_probabilities.device)
            ending = log_probabilities[rows, self.end_column]
            log_probabilities[rows] = -torch.inf
            log_probabilities[rows, self.end_column] = ending


def _positions(values: np.ndarray) -> dict[int, int]:
    return dict(zip(values.tolist(), range(len(values)), strict=True))


def charge(beam: Beam, choices: Choices, penalties: Penalties) -> None:
    """Notes the penalty for each hypothesis's newest token, so that the model's own log-probability is known."""
    chosen = zip(choices.parents.tolist(), choices.columns.tolist(), strict=True)
    beam.penalties[:] += [penalties.get(choice, 0.0) for choice in chosen]
