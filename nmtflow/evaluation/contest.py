"""Whether a translator deserves to be the champion."""

from dataclasses import asdict, dataclass

from sacrebleu.metrics import CHRF

from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.translator import Translator
from nmtflow.evaluation.bootstrap import Estimate, estimate_count, estimate_score
from nmtflow.evaluation.scores import bleu_for, chrf

LEAST_DECISIVE_PAIRS = 100
Pairs = list[tuple[str, str]]


@dataclass
class Outcome:
    wins: bool
    reason: str


@dataclass
class _Showing:
    output: list[str]
    chrf: Estimate
    faulty_lines: Estimate


@dataclass
class Contest:
    challenger: Translator
    search: SearchSettings  # one decoding for all
    margin: float
    least_bleu: float

    def alone(self, dev: Pairs) -> Outcome:
        sources, references = _sides(dev)
        ours = self._showing(self.challenger, dev)
        bleu = bleu_for(self.challenger.config.languages[1]).corpus_score(ours.output, [references]).score
        if bleu < self.least_bleu:
            return Outcome(False, f"its dev BLEU of {bleu:.1f} is below promotion.least_bleu, {self.least_bleu:g}")
        if ours.chrf.value <= chrf(sources, references):
            return Outcome(False, "its dev chrF is no higher than that of copying the source")
        return Outcome(True, f"its dev BLEU is {bleu:.1f}")

    def against(self, champion: Translator, yardstick: Pairs, dev: Pairs) -> Outcome:
        """The yardstick decides. If it is too small to show a gain, dev does, and the yardstick must show no loss."""
        if yardstick == dev or not yardstick:
            return self._duel(champion, dev, "dev")
        if len(yardstick) >= LEAST_DECISIVE_PAIRS:
            return self._duel(champion, yardstick, "the champion's dev set")
        ours, theirs = (self._showing(model, yardstick).chrf.value for model in (self.challenger, champion))
        if ours < theirs:
            return Outcome(False, f"on the champion's dev set its chrF is {ours:.2f} against {theirs:.2f}")
        return self._duel(champion, dev, "dev")

    def _duel(self, champion: Translator, pairs: Pairs, name: str) -> Outcome:
        ours, theirs = self._showing(self.challenger, pairs), self._showing(champion, pairs)
        gain = ours.chrf - theirs.chrf
        scores = f"on {name} its chrF is {ours.chrf.value:.2f} against {theirs.chrf.value:.2f} ({gain.value:+.2f})"
        if gain.value <= self.margin:
            return Outcome(False, f"{scores}, and the margin is {self.margin:g}")
        if not gain.is_surely_positive:
            return Outcome(False, f"{scores}, which {len(pairs):,} pairs cannot tell from luck")
        if (ours.faulty_lines - theirs.faulty_lines).is_surely_positive:
            faults = f"{ours.faulty_lines.value:.0f} of its lines fail a check against {theirs.faulty_lines.value:.0f}"
            return Outcome(False, f"{scores}, but {faults}")
        return Outcome(True, f"{scores}, and the margin is {self.margin:g}")

    def _showing(self, translator: Translator, pairs: Pairs) -> _Showing:
        sources, references = _sides(pairs)
        output = translator.translate(sources, separate=True, **asdict(self.search))
        failed = self.challenger.check(sources, output)  # one glossary and one idea of length for all
        return _Showing(output, estimate_score(CHRF(), output, references), estimate_count(list(map(bool, failed))))


def _sides(pairs: Pairs) -> tuple[list[str], list[str]]:
    return [source for source, _ in pairs], [target for _, target in pairs]
