"""What the `evaluate` stage stores for other stages and commands to read."""

from dataclasses import dataclass, field
from typing import Any

from nmtflow.schemas import Schema, stored_as

# Keys of reports/comparison.json, which scripts read: models by role, and sets. To reword one, change its label.
THIS_MODEL, PARENT, TEACHER = "this model", "parent", "teacher"
OLD_TEXT, MADE_UP_TEXT = "the parent's dev", "text like the parent's"
_LABELS = {
    THIS_MODEL: "this model",
    PARENT: "parent",
    TEACHER: "teacher",
    OLD_TEXT: "the parent's dev",
    MADE_UP_TEXT: "text like the parent's",
}


def get_label(key: str) -> str:
    return _LABELS.get(key, key)


def label_comparison(comparison: dict[str, Any]) -> dict[str, Any]:
    """Return `comparison` for display, with labels in place of keys."""
    return {
        get_label(key): label_comparison(value) if isinstance(value, dict) else value
        for key, value in comparison.items()
    }


@dataclass
class Verdict(Schema):
    findings: list[str] = field(metadata=stored_as("findings"))
    diagnosis: str = field(metadata=stored_as("diagnosis"))
    advice: str = field(metadata=stored_as("advice"))

    @property
    def lines(self) -> list[str]:
        return [*self.findings, self.diagnosis, self.advice]


@dataclass
class Samples(Schema):
    """`reports/samples.json`. It names the model and the search, so that its scores cannot pass for another's."""

    model_fingerprint: str = field(metadata=stored_as("model"))
    search: dict[str, Any] = field(metadata=stored_as("search"))
    sets: dict[str, dict[str, list[str]]] = field(metadata=stored_as("sets"))  # source, translation and reference
    verdict: Verdict | None = field(metadata=stored_as("verdict"))

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        return values | {"verdict": None}  # 0.3.0 wrote neither a version nor the verdict
