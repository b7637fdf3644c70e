"""How much one request may ask, of `nmtflow serve` and of `mlflow models serve` alike."""

from collections.abc import Sequence

from nmtflow.errors import NmtflowError

MAX_CHARACTERS = 500_000
MAX_TEXTS = 10_000
MAX_ALTERNATIVES = 20
MAX_BEAM = MAX_ALTERNATIVES + 1
MAX_BODY_BYTES = 8_000_000  # escaped for JSON or a form, a character takes up to 12 bytes


def check_size(texts: Sequence[str]) -> None:
    if len(texts) > MAX_TEXTS:
        raise NmtflowError(f"the request holds {len(texts):,} texts, and the limit is {MAX_TEXTS:,}: send it in parts")
    characters = sum(map(len, texts))
    if characters > MAX_CHARACTERS:
        raise NmtflowError(
            f"the request holds {characters:,} characters, and the limit is {MAX_CHARACTERS:,}: send it in parts"
        )
