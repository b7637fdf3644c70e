"""Scores the translator on every held-out set."""

import logging
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from nmtflow.corpus.lines import read_lines
from nmtflow.decoding.settings import SearchSettings
from nmtflow.evaluation.records import Samples
from nmtflow.files import model_fingerprint, read_json, write_json, write_lines
from nmtflow.layout import COMPARISON, PLOTS, REPORTS, REVIEW, SAMPLES, TRANSLATIONS, TRANSLATOR, VERDICT, root
from nmtflow.project.held_out import held_out_file
from nmtflow.project.outputs import output_folder
from nmtflow.project.params import Params
from nmtflow.project.summary import SYNTHETIC, comparison_lines
from nmtflow.schemas import write_record
from nmtflow.stages.inputs import StageInputs

if TYPE_CHECKING:
    from nmtflow.decoding.translator import Translator
    from nmtflow.stages.findings import Translated

SAMPLE_LINES = 50
HEAT_MAPS = 2
log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Inputs(StageInputs):
    languages: tuple[str, str]
    search: SearchSettings
    tests: list[str]
    synthetic: bool
    device: str
    is_fine_tuned: bool

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        corpus = params.corpus
        return cls(
            languages=corpus.languages,
            search=params.evaluate,
            tests=list(corpus.held_out()),
            synthetic=corpus.synthetic,
            device=params.train.device,
            is_fine_tuned=params.train.start_from is not None,
        )


def run(inputs: Inputs) -> None:
    from nmtflow.decoding.translator import Translator
    from nmtflow.evaluation.plots import plot_attention, plot_bars
    from nmtflow.evaluation.robustness import robustness_scores
    from nmtflow.evaluation.scores import bleu_by_length, evaluate
    from nmtflow.evaluation.verdict import verdict
    from nmtflow.stages.comparing import compare_models
    from nmtflow.stages.findings import Translated, gather_findings

    translator, target = Translator.load(TRANSLATOR, inputs.device), inputs.languages[1]
    edges = [bucket["edges"] for bucket in read_json(REPORTS / "buckets.json")["buckets"]]
    report: dict[str, Any] = {}
    samples, translated = {}, {}
    with output_folder(TRANSLATIONS) as outputs, output_folder(PLOTS / "evaluate") as plots:
        for name in inputs.tests:
            sources, references = (read_lines(held_out_file(name, code)) for code in inputs.languages)
            scores, output = evaluate(translator, sources, references, inputs.search, edges)
            report[name], translated[name] = scores, Translated(sources, output, references)
            write_lines(outputs / f"{name}.{target}", output)
            log.info("{}: BLEU {bleu:.2f}, chrF {chrf:.2f}, perplexity {perplexity:.2f}".format(name, **scores))
            by_bucket = {bucket["bucket"]: bucket["perplexity"] for bucket in scores["buckets"]}
            plot_bars(plots / f"{name}-perplexity.png", f"Perplexity on {name}", "bucket", "perplexity", by_bucket)
            by_length = bleu_by_length(sources, output, references, target)
            plot_bars(plots / f"{name}-bleu.png", f"BLEU on {name}", "source length in characters", "BLEU", by_length)
            columns = {"source": sources, "translation": output, "reference": references}
            samples[name] = {title: lines[:SAMPLE_LINES] for title, lines in columns.items()}
            if name == "dev":
                scores["robustness"] = robustness_scores(translator, sources, references, inputs.search)
                for number, line in enumerate(list(filter(translator.has_words, sources))[:HEAT_MAPS], 1):
                    plot_attention(plots / f"attention-{number}.png", *translator.attention(line))
    tests = {name: (own.sources, own.references) for name, own in translated.items() if name != "dev"}
    comparison = compare_models(tests, inputs.languages, inputs.device)
    write_json(COMPARISON, comparison)
    findings = gather_findings(translator, inputs.search, translated, inputs.is_fine_tuned, comparison)
    for name, found in findings.sets.items():
        report[name] |= {"bleu_interval": found.bleu.interval, "chrf_interval": found.chrf.interval}
    summary = verdict(findings)
    lines = summary.lines
    log.info("\n".join([*comparison_lines(comparison), *lines]))
    write_lines(VERDICT, lines)
    _write_review(translator, translated, [SYNTHETIC, *lines] if inputs.synthetic else lines, comparison)
    write_json(REPORTS / "evaluate.json", report | ({"synthetic": True} if inputs.synthetic else {}))
    write_record(SAMPLES, Samples(model_fingerprint(TRANSLATOR), asdict(inputs.search), samples, summary))


def _write_review(
    translator: Translator, translated: dict[str, Translated], verdict: list[str], comparison: dict[str, Any]
) -> None:
    from nmtflow.evaluation.review import System, reviewed_set, write_review

    languages = translator.config.languages
    sets = []
    for name, own in translated.items():
        system = System.of("Translation", translator, own.sources, own.output)
        sets.append(reviewed_set(name, own.sources, own.references, [system], languages[1]))
    run = {
        "verdict": verdict,
        "comparison": comparison,
        "recipe": read_json(REPORTS / "train.json").get("recipe"),
        "history": read_json(REPORTS / "history.json"),
        "cleaning": read_json(REPORTS / "clean.json"),
    }
    write_review(REVIEW, root().name, languages, sets, **run)
    log.info("To read the translations, open %s", REVIEW)
