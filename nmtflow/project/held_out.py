"""The text that the translator is scored on."""

from pathlib import Path

from nmtflow.layout import CLEAN, HELD_OUT


def held_out_file(name: str, language: str) -> Path:
    """A set that was split off is the model's own: other code might split off pairs that it was trained on."""
    own = HELD_OUT / f"{name}.{language}"
    return own if own.exists() else CLEAN / own.name
