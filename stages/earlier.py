"""The model that `train.start_from` names."""

import logging
from pathlib import Path

from nmtflow.errors import NmtflowError
from nmtflow.layout import TRANSLATOR, root
from nmtflow.pretrained.hub import fetch_pretrained, local_files
from nmtflow.pretrained.settings import is_hub_name
from nmtflow.project.params import load_params
from nmtflow.stages.inputs import user_file_outside

log = logging.getLogger(__name__)


def earlier_files(start_from: str | None) -> list[Path]:
    """A registry's alias is looked up only when training starts: a new champion alone is no reason to retrain."""
    if start_from is None or start_from.startswith("models:"):
        return []
    if is_hub_name(start_from):
        return local_files(start_from, root())
    folder = user_file_outside(TRANSLATOR, f"{start_from}/config.json").parent
    return sorted(filter(Path.is_file, folder.iterdir()))


def earlier_model(start_from: str | None, languages: tuple[str, str]) -> Path | None:
    from nmtflow.tracking.registry import NotRegistered, locate_model

    if start_from and is_hub_name(start_from):
        return fetch_pretrained(start_from, languages, root())
    try:
        return locate_model(start_from) if start_from else None
    except NotRegistered as error:
        own = _own_champion()
        if start_from != own:
            raise NmtflowError(f"train.start_from: {error}. This project's own is {own}") from None
        log.warning("There is no %s yet, so this run starts from scratch", start_from)
        return None


def _own_champion() -> str:
    from nmtflow.tracking.registry import CHAMPION, registered_name

    params = load_params()
    return f"models:/{registered_name(params.promotion, params.corpus.languages)}@{CHAMPION}"
