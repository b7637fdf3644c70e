"""A translator's folder as an MLflow model, which carries nmtflow's code."""

from importlib.metadata import requires, version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model
from mlflow.types import ParamSchema, ParamSpec
from packaging.requirements import Requirement

from nmtflow.files import read_json

# Without a default of its own, each param leaves the translator's in force.
PARAMS = ParamSchema(
    [ParamSpec("beam", "long", None), ParamSpec("length_penalty", "double", None), ParamSpec("margin", "double", None)]
)
_ONLY_FOR_PIPELINES = {"dvc", "prefect"}


def save_pyfunc(folder: Path, destination: Path) -> None:
    here = Path(__file__).parent
    mlflow.pyfunc.save_model(
        destination,
        python_model=str(here / "pyfunc.py"),
        artifacts={"translator": str(folder)},
        code_paths=[str(here.parent)],
        pip_requirements=_requirements(folder),
    )
    # MLflow takes the signature from the type hints, which cannot state params.
    model = Model.load(destination)
    model.signature.params = PARAMS
    model.save(destination / "MLmodel")


def _requirements(folder: Path) -> list[str]:
    """What nmtflow depends on, at the versions installed here. Having MLflow infer them is slow."""
    declared = map(Requirement, requires("nmtflow") or [])
    names = {needed.name for needed in declared if needed.marker is None or needed.marker.evaluate()}
    if read_json(folder / "config.json").get("pretrained"):
        names.add("transformers")
    return [f"{name}=={_public_version(name)}" for name in sorted(names - _ONLY_FOR_PIPELINES)]


def _public_version(package: str) -> str:
    return version(package).partition("+")[0]  # an index has torch 2.13.0, but not 2.13.0+cpu
