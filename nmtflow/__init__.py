"""From parallel text to a scored translation model."""

import gc
import os
from importlib import import_module
from typing import Any

# Users' text and run names stay on their machine.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}.items():
    os.environ.setdefault(_name, _value)
# OpenMP's threads wait for each other by spinning. With its own count, one busy core slows training many times over.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

_HOMES = {
    "ExportedTranslator": "decoding.exported",
    "LanguageModel": "decoding.language_model",
    "NmtflowError": "errors",
    "Translator": "decoding.translator",
    "WordVectors": "vectors.table",
    "scan": "ops.scan",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import on first use: PyTorch takes a second, which `--help` and the data stages should not pay."""
    if name not in _HOMES:
        raise AttributeError(f"module 'nmtflow' has no attribute {name!r}")
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # it makes a million lasting objects; searching them for cycles is wasted time
    try:
        return getattr(import_module(f"nmtflow.{_HOMES[name]}"), name)
    finally:
        gc.set_threshold(*thresholds)
