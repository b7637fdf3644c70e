"""Placeholder rules as transition tables, which a search on a GPU applies without the host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from nmtflow.decoding.marks import EachMarkOnce
from nmtflow.decoding.rules import Rule

MAX_RULE_STATES = 512  # about nine placeholders that may come in any order
FORCED_END, UNCONSTRAINED = 0, 1  # the states that every table starts with


@dataclass
class RuleTable:
    """A row for each state of each rule. Column 0 stands for every token that is not in `tokens`."""

    tokens: Sequence[int]  # the end token, then the placeholders
    penalties: list[list[float]] = field(init=False)
    transitions: list[list[int]] = field(init=False)

    def __post_init__(self) -> None:
        banned = [math.inf] * (len(self.tokens) - 1)
        self.penalties = [[math.inf, 0.0, *banned], [0.0, 0.0, *banned]]
        self.transitions = [[state] * (1 + len(self.tokens)) for state in (FORCED_END, UNCONSTRAINED)]
        self._columns = {token: column for column, token in enumerate(self.tokens, 1)}

    def add_rule(self, rule: Rule | None) -> int | None:
        """Returns the rule's start state, or None if it has no table of at most `MAX_RULE_STATES` states."""
        if rule is None:
            return UNCONSTRAINED
        if not isinstance(rule, EachMarkOnce) or not rule.allowed <= self._columns.keys():
            return None
        start_row = len(self.penalties)
        states, rows = [rule.start()], {rule.start(): start_row}
        for state in states:  # breadth first: the list grows
            if len(states) > MAX_RULE_STATES:
                del self.penalties[start_row:], self.transitions[start_row:]
                return None
            penalties, transitions = list(self.penalties[UNCONSTRAINED]), [rows[state]] * (1 + len(self.tokens))
            for token, penalty in (dict.fromkeys(rule.allowed, 0.0) | dict(rule.penalties(state))).items():
                penalties[self._columns[token]] = penalty
                if penalty < math.inf:
                    next_state = rule.advance(state, token)
                    if next_state not in rows:
                        rows[next_state] = start_row + len(states)
                        states.append(next_state)
                    transitions[self._columns[token]] = rows[next_state]
            self.penalties.append(penalties)
            self.transitions.append(transitions)
        return start_row
