"""The translator as MLflow serves it. MLflow stores this file with the model and runs it on loading."""

from typing import Any

import mlflow.pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

from nmtflow import NmtflowError, Translator
from nmtflow.serving.limits import MAX_BEAM, check_size
from nmtflow.tracking.mlmodel import PARAMS


class ServedTranslator(PythonModel):
    def load_context(self, context: Any) -> None:
        self.translator = Translator.load(context.artifacts["translator"])
        _refuse_unknown_params()

    def predict(self, context: Any, model_input: list[str], params: dict[str, Any] | None = None) -> list[str]:
        try:
            check_size(model_input)
            return self.translator.translate(model_input, **_search_options(params or {}))
        except NmtflowError as fault:  # MLflow hides the message of any error but its own
            raise MlflowException.invalid_parameter_value(str(fault)) from None


def _search_options(params: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in params.items() if value is not None}
    if options.get("beam", 1) > MAX_BEAM:
        raise NmtflowError(f"beam is {options['beam']}, and the limit is {MAX_BEAM}")
    if options.get("margin") == 0:
        options["margin"] = None
    return options


def _refuse_unknown_params() -> None:
    """MLflow drops the params that a signature lacks before a model sees them, and has no setting to refuse them."""
    enforce = getattr(mlflow.pyfunc, "_enforce_params_schema", None)
    if enforce is None:
        return

    def enforce_strictly(params: Any, schema: Any) -> Any:
        known = [param.name for param in PARAMS.params]
        if schema == PARAMS and isinstance(params, dict) and (unknown := params.keys() - known):
            message = f"unknown params {', '.join(map(str, unknown))}; choose from {', '.join(known)}"
            raise MlflowException.invalid_parameter_value(message)
        return enforce(params, schema)

    mlflow.pyfunc._enforce_params_schema = enforce_strictly  # type: ignore[attr-defined]


set_model(ServedTranslator())
