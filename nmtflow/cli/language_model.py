from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from nmtflow.cli.options import Device, InputFile, Temperature, TopK, TopP, input_blocks, model_folder
from nmtflow.errors import NmtflowError
from nmtflow.layout import MODELS

if TYPE_CHECKING:
    from nmtflow.decoding.language_model import LanguageModel

app = Typer(help="Use a language model.", no_args_is_help=True)
ModelName = Annotated[Path | None, Option("--model", metavar="DIR", help="[default: the only one in models/lm]")]


def load(folder: Path | None, device: str) -> LanguageModel:
    found = [folder] if folder else sorted(model_folder(None, MODELS / "lm").glob("[!.]*/"))
    if len(found) != 1:
        raise NmtflowError(f"models/lm holds {len(found)} models: name one with --model, or run `dvc repro lm`")
    from nmtflow.decoding.language_model import LanguageModel

    return LanguageModel.load(found[0], device)


@app.command()
def score(
    file: InputFile = None,
    model: ModelName = None,
    per_token: Annotated[bool, Option("--per-token", help="Follow the total with each token and its share.")] = False,
    device: Device = "auto",
) -> None:
    """Print the natural log-probability of each line of standard input."""
    language_model = load(model, device)
    for lines in input_blocks(file):
        for tokens in language_model.score_tokens(lines):
            details = [f"{token} {value:.4f}" for token, value in tokens if per_token]
            print(f"{sum(value for _, value in tokens):.4f}", *details, sep="\t")


@app.command()
def sample(
    model: ModelName = None,
    prompt: str = "",
    count: int = 1,
    max_tokens: Annotated[int, Option(min=1)] = 200,
    temperature: Temperature = 1.0,
    top_k: TopK = None,
    top_p: TopP = 1.0,
    seed: int = 1,
    device: Device = "auto",
) -> None:
    """Generate sentences."""
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    print("\n".join(load(model, device).sample(prompt, count, max_tokens, **options)))
