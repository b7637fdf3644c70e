"""Commands that use a trained translator."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from nmtflow.cli.options import Device, InputFile, Temperature, TopK, TopP, model_folder, print_json
from nmtflow.errors import NmtflowError
from nmtflow.layout import TRANSLATOR

if TYPE_CHECKING:
    from nmtflow.decoding.translator import Translator

app = Typer()
MODEL_HELP = "A model's folder, models:/NAME@ALIAS or hf:NAME. [default: models/translator]"
ModelName = Annotated[str | None, Option("--model", metavar="DIR", help=MODEL_HELP)]
SourceFile = Annotated[Path, Argument(metavar="SRC_FILE")]
Precision = Annotated[str, Option(help="fp32 is exact; int8 is faster, and auto takes it for all but hf: models.")]
Raw = Annotated[bool, Option("--raw", help="The model alone: no sentence splitting, recasing, marks or glossary.")]
GlossaryFile = Annotated[Path | None, Option(metavar="FILE", help="Terms in both languages, added to the model's own.")]


def load(name: str | None, device: str = "auto", precision: str = "auto", **options: Any) -> Translator:
    return load_ensemble([model_folder(name, TRANSLATOR)], device, precision, **options)


def load_ensemble(directories: list[Path], device: str, precision: str, **options: Any) -> Translator:
    from nmtflow.decoding.translator import Translator

    return Translator.load(directories, device, precision, **options)


@app.command()
def translate(
    file: InputFile = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write here. An existing PO or XLIFF file is merged.")
    ] = None,
    file_format: Annotated[
        Literal["text", "po", "xliff"] | None, Option("--format", help="[default: by the extension of FILE]")
    ] = None,
    glossary: GlossaryFile = None,
    protect: Annotated[list[str] | None, Option(metavar="REGEX", help="Never translate this; repeatable.")] = None,
    raw: Raw = False,
    models: Annotated[
        list[str] | None, Option("--model", metavar="DIR", help=f"{MODEL_HELP} Repeat for an ensemble.")
    ] = None,
    beam: int = 5,
    batch_size: Annotated[
        int | None, Option(min=1, help="Sentences at a time; by default, to suit the device.")
    ] = None,
    length_penalty: Annotated[float, Option(help="Scores are divided by length to this power.")] = 1.0,
    margin: Annotated[float, Option(help="Drop hypotheses this far behind the best; 0 keeps all.")] = 3.0,
    shortlist: Annotated[bool, Option(help="Score only the tokens that each source makes likely.")] = True,
    n_best: Annotated[int | None, Option(help="Print this many rows of: line number, log-probability, text.")] = None,
    risk: Annotated[bool, Option("--risk", help="Print rows of: risk from 0 to 1, text.")] = False,
    sample: Annotated[bool, Option("--sample", help="Sample instead of searching.")] = False,
    temperature: Temperature = 1.0,
    top_k: TopK = None,
    top_p: TopP = 1.0,
    seed: int = 1,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Translate text line for line, or fill in a PO or XLIFF file."""
    from nmtflow.cli.translating import Files, check_files, check_output_is_no_input, translate_file
    from nmtflow.decoding.settings import SearchSettings
    from nmtflow.settings import parse

    search = {
        "beam": beam,
        "length_penalty": length_penalty,
        "margin": margin or None,
        "shortlist": shortlist,
        "n_best": 1 if n_best is None else n_best,
    }
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    sample = sample or (temperature, top_k, top_p) != (1, None, 1)
    settings = parse(SearchSettings, search | sampling | {"sample": sample}, "options")
    check_files(files := Files(file, out, file_format), n_best, risk)
    names: Sequence[str | None] = models or [None]
    directories = [model_folder(name, TRANSLATOR) for name in names]
    translator = load_ensemble(directories, device, precision, glossary=glossary, protect=protect or [], raw=raw)
    check_output_is_no_input(out, directories, glossary, translator.config.languages)
    translate_file(translator, files, settings, batch_size, with_scores=bool(n_best), with_risk=risk)


@app.command()
def score(
    source: SourceFile,
    target: Annotated[Path, Argument(metavar="TGT_FILE")],
    model: ModelName = None,
    device: Device = "auto",
    raw: Raw = False,
) -> None:
    """Print each pair's natural log-probability."""
    from nmtflow.corpus.formats import read_paired_lines

    translator = load(model, device, raw=raw)
    for sources, targets in read_paired_lines(source, target):
        for value in translator.score(sources, targets):
            print(f"{value:.4f}")


@app.command()
def evaluate(
    source: SourceFile,
    reference: Annotated[Path | None, Argument(metavar="[REF_FILE]", help="Unless SRC_FILE has both sides.")] = None,
    models: Annotated[
        list[str] | None, Option("--model", metavar="DIR", help=f"{MODEL_HELP} Repeat to compare.")
    ] = None,
    beam: int = 5,
    device: Device = "auto",
    precision: Precision = "auto",
    glossary: GlossaryFile = None,
    raw: Raw = False,
    robustness: Annotated[bool, Option("--robustness", help="Also score in capitals, joined and with spans.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page to review the translations.")] = None,
) -> None:
    """Score on any test set. With several models, test whether each really differs from the first."""
    from nmtflow.corpus.formats import read_test_set
    from nmtflow.corpus.sources import read_bilingual
    from nmtflow.decoding.settings import SearchSettings
    from nmtflow.documents.output import OutputFile
    from nmtflow.evaluation import scores
    from nmtflow.evaluation.review import System, render_review, reviewed_set
    from nmtflow.evaluation.robustness import robustness_scores
    from nmtflow.settings import parse

    search = parse(SearchSettings, {"beam": beam}, "options")
    test_set = read_test_set(source, reference) if reference else None
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise NmtflowError(f"--html would replace {html}: name a file that ends in .html")
    page = OutputFile(html) if html else None
    reports, outputs, systems = [], [], []
    for name in models or [None]:  # type: ignore[list-item]
        translator = load(name, device, precision, glossary=glossary, raw=raw)
        if test_set is None:  # which of the file's languages is the source depends on the model
            pairs = [pair for pair in read_bilingual(source, translator.config.languages) if all(pair)]
            test_set = [text for text, _ in pairs], [text for _, text in pairs]
        sources, references = test_set
        report, output = scores.evaluate(translator, sources, references, search)
        del report["buckets"]
        if robustness:
            report["robustness"] = robustness_scores(translator, sources, references, search)
        reports.append({"model": name or str(TRANSLATOR)} | report)
        outputs.append(output)
        if html:
            systems.append(System.of(name or str(TRANSLATOR), translator, sources, output))
    if len(outputs) > 1:
        chances = scores.paired_p_values(outputs, references, translator.config.languages[1])
        for report, chance in zip(reports[1:], chances, strict=True):
            report |= {"p_value": chance, "differs_from_first": chance["bleu"] < 0.05}
    if page:
        languages = translator.config.languages
        sets = [reviewed_set(source.name, sources, references, systems, languages[1])]
        with page.open_generated() as stream:
            stream.write(render_review(source.name, languages, sets).encode())
    print_json(reports if len(reports) > 1 else reports[0])


@app.command()
def attention(
    sentences: list[str],
    out: Annotated[Path, Option(help="The folder for attention-1.png and so on.")] = Path(),
    model: ModelName = None,
) -> None:
    """Draw where the model looks while it translates each sentence."""
    from nmtflow.evaluation.plots import plot_attention

    translator = load(model)
    for number, sentence in enumerate(sentences, 1):
        plot_attention(path := out / f"attention-{number}.png", *translator.attention(sentence))
        print(path)


@app.command()
def export(
    engine: Literal["ctranslate2"],
    folder: Annotated[Path, Argument(metavar="DIR")],
    model: ModelName = None,
    quantization: Literal["float32", "int8"] = "float32",
) -> None:
    """Write a Transformer, with its tokeniser, for another engine."""
    from nmtflow.decoding.export import export_ctranslate2

    export_ctranslate2(load(model, "cpu"), folder, quantization)
