from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from nmtflow.cli.options import Assignments, print_json

app = Typer(help="Train and query word vectors.", no_args_is_help=True)
VectorFile = Annotated[Path, Argument(metavar="VECTORS", help="word2vec's text format, or binary if it ends in .bin.")]
Count = Annotated[int, Option(min=1)]


@app.command()
def train(
    file: Path,
    out: Annotated[Path, Option(help="Binary if it ends in .bin.")],
    by: Literal["words", "characters"] = "words",
    assignments: Assignments = None,
) -> None:
    """Train on a text file, plain or compressed, and print each epoch's loss."""
    import shutil
    import time
    from tempfile import TemporaryDirectory

    from nmtflow.documents.output import OutputFile
    from nmtflow.errors import NmtflowError
    from nmtflow.settings import assign, parse
    from nmtflow.vectors.settings import VectorSettings
    from nmtflow.vectors.table import WordVectors
    from nmtflow.vectors.text import index_text
    from nmtflow.vectors.train import train_vectors

    settings = parse(
        VectorSettings, assign({}, [text.removeprefix("word2vec.") for text in assignments or []]), "--set"
    )
    WordVectors.check_writable(out)
    if out.exists() and out.samefile(file):
        raise NmtflowError("--out names the text itself, which would be lost")
    output = OutputFile(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, ignore_cleanup_errors=True) as scratch:
        ids, names = index_text(file, Path(scratch, "ids"), by == "characters")
        start = time.perf_counter()
        vectors, report = train_vectors([ids], names, settings)
        report["training_seconds"] = round(time.perf_counter() - start, 2)
        vectors.save(saved := Path(scratch, f"vectors{out.suffix}"))
        with saved.open("rb") as source, output.open_generated() as stream:
            shutil.copyfileobj(source, stream)
    print_json(report)


@app.command()
def neighbors(vectors: VectorFile, word: str, count: Count = 10) -> None:
    """The nearest words by cosine."""
    from nmtflow.vectors.table import WordVectors

    _print_ranked(WordVectors.load(vectors).neighbors(word, count))


@app.command()
def analogy(vectors: VectorFile, a: str, b: str, c: str, count: Count = 5) -> None:
    """A is to B as C is to what?"""
    from nmtflow.vectors.table import WordVectors

    _print_ranked(WordVectors.load(vectors).analogy(a, b, c, count))


@app.command()
def evaluate(vectors: VectorFile, tests: list[Path]) -> None:
    """Accuracy on analogy files and rank correlation on similarity files, with coverage."""
    from nmtflow.vectors.table import WordVectors
    from nmtflow.vectors.word_tests import evaluate_vectors

    table = WordVectors.load(vectors)
    print_json([{"file": str(test)} | evaluate_vectors(table, test) for test in tests])


def _print_ranked(ranked: list[tuple[str, float]]) -> None:
    for word, cosine in ranked:
        print(f"{word}\t{cosine:.3f}")
