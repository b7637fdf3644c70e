"""How a pretrained model is named."""

import re
from typing import NamedTuple, Self

from nmtflow.errors import NmtflowError

SCHEME = "hf:"
_NAME = re.compile(r"hf:(?P<place>.+?)(@(?P<revision>[\w.-]+))?(:(?P<source>[\w-]+):(?P<target>[\w-]+))?")


class HubName(NamedTuple):
    """`hf:PLACE[@REVISION][:SOURCE:TARGET]`"""

    place: str  # a repository or a folder
    revision: str | None
    languages: tuple[str, str] | None

    @classmethod
    def parse(cls, name: str) -> Self:
        parts = _NAME.fullmatch(name)
        if not parts:
            raise NmtflowError(f"{name}: expected hf:NAME or hf:FOLDER, such as hf:google-t5/t5-small")
        languages = (parts["source"], parts["target"]) if parts["source"] else None
        return cls(parts["place"], parts["revision"], languages)

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return ":".join([f"{SCHEME}{self.place}{revision}", *(self.languages or ())])


def is_hub_name(name: str | None) -> bool:
    return name is not None and name.startswith(SCHEME)
