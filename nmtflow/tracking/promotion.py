"""Registers the current translator, makes it the champion if it beats the last one, and takes that back."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from nmtflow.decoding.settings import SearchSettings
from nmtflow.errors import NmtflowError
from nmtflow.files import model_fingerprint
from nmtflow.schemas import Schema, read_record, stored_as, write_record
from nmtflow.tracking.notes import as_markdown
from nmtflow.tracking.registry import (
    CHAMPION,
    FINGERPRINT,
    STATUS,
    VERDICT,
    VersionStatus,
    champions,
    fetch_model,
    logged_model,
    registry,
)
from nmtflow.tracking.settings import PromotionSettings

if TYPE_CHECKING:
    from nmtflow.evaluation.contest import Outcome, Pairs

_YARDSTICK = "yardstick.json"  # in a version's run: the dev set that it was judged with
_MAX_HISTORY_LENGTH = 4000  # MLflow limits a tag's length


@dataclass
class ReferenceDevSet(Schema):
    pairs: list[tuple[str, str]] = field(metadata=stored_as("pairs"))

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        return values  # 0.3.0 wrote the same keys without a version


@dataclass
class Candidate:
    folder: Path
    run: str | None  # MLflow's, of its training
    dev: Pairs
    dev_is_split_off: bool  # and so changes with the training text; a dev set that is given is the user's choice


def promote(name: str, candidate: Candidate, settings: PromotionSettings, search: SearchSettings) -> str:
    """Says what was decided. A model is judged once; an interrupted judgement is taken up again."""
    with registry() as (client, experiment):
        if earlier := earlier_judgement(name, candidate.folder):
            return earlier
        new = _version_of(client, name, candidate.folder) or _register(client, experiment, name, candidate)
        holder = _champion(client, name)
        rival = client.get_model_version(name, holder) if holder and holder != str(new.version) else None
        outcome = _judge(client, candidate, rival, settings, search)
        if outcome.wins:
            with TemporaryDirectory() as directory:
                write_record(Path(directory, _YARDSTICK), ReferenceDevSet(candidate.dev))
                client.log_artifacts(new.run_id, directory)
            client.set_registered_model_alias(name, CHAMPION, new.version)
            title = f"the new champion, after version {holder}" if rival else "the first champion"
        else:
            title = f"not promoted, and version {holder} stays" if rival else "not promoted, so there is no champion"
        verdict = f"{title}: {outcome.reason}"
        status = VersionStatus.PROMOTED if outcome.wins else VersionStatus.REJECTED
        _append_verdict(client, name, str(new.version), status, verdict)
        return f"models:/{name}/{new.version} is {verdict}. {_standing(client, name)}"


def earlier_judgement(name: str, folder: Path) -> str | None:
    with registry() as (client, _):
        version = _version_of(client, name, folder)
        if not version or VERDICT not in version.tags:
            return None
        judged = f"models:/{name}/{version.version} is already registered, and was then {version.tags[VERDICT]}"
        return f"{judged}. {_standing(client, name)}"


def roll_back(name: str, version: int | None = None) -> str:
    """To the champion before, or to any version. The one that steps down is not promoted again by itself."""
    with registry() as (client, _):
        holder = _champion(client, name)
        earlier = [
            own for own in champions(client.search_model_versions(f"name = '{name}'")) if str(own.version) != holder
        ]
        if version is None and not earlier:
            raise NmtflowError(f"models:/{name} has no earlier champion: name a version with --to")
        chosen = str(client.get_model_version(name, version).version if version is not None else earlier[0].version)
        if chosen == holder:
            return f"models:/{name}/{chosen} is the champion already."
        client.set_registered_model_alias(name, CHAMPION, chosen)
        _append_verdict(client, name, chosen, VersionStatus.PROMOTED, "made the champion by `nmtflow rollback`")
        if holder:
            _append_verdict(client, name, holder, VersionStatus.ROLLED_BACK, f"rolled back, to version {chosen}")
    return f"models:/{name}/{chosen} is the champion now."


def _append_verdict(client: Any, name: str, version: str, status: VersionStatus, verdict: str) -> None:
    """Add `verdict` to the version's earlier ones, in its tag and description, and describe the registered model."""
    earlier = client.get_model_version(name, version).tags.get(VERDICT)
    history = f"{earlier[:_MAX_HISTORY_LENGTH]}; then {verdict}" if earlier else verdict
    client.set_model_version_tag(name, version, STATUS, status.value)
    client.set_model_version_tag(name, version, VERDICT, history)  # after STATUS: it marks the version as judged
    client.update_model_version(name, version, as_markdown([_scores(client, name, version), f"It was {history}."]))
    holder = _champion(client, name)
    standing = f"{_standing(client, name)} {_scores(client, name, holder) if holder else ''}"
    client.update_registered_model(name, as_markdown([standing, f"Version {version} is {verdict}."]))


def _scores(client: Any, name: str, version: str) -> str:
    run_id = client.get_model_version(name, version).run_id
    metrics = client.get_run(run_id).data.metrics if run_id else {}
    sets = [split for split in ("test", "dev") if f"{split}.bleu" in metrics]
    return ", ".join(f"BLEU {metrics[f'{split}.bleu']:.1f} on {split}" for split in sets)


def _standing(client: Any, name: str) -> str:
    holder = _champion(client, name)
    return f"The champion now is version {holder}." if holder else "No version is the champion yet."


def _champion(client: Any, name: str) -> str | None:
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return None if version is None else str(version)


def _version_of(client: Any, name: str, folder: Path) -> Any:
    versions = client.search_model_versions(f"tags.`{FINGERPRINT}` = '{model_fingerprint(folder)}'")
    return next((version for version in versions if version.name == name), None)


def _register(client: Any, experiment: str, name: str, candidate: Candidate) -> Any:
    mark = model_fingerprint(candidate.folder)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    run = candidate.run
    if not run or not client.search_runs([experiment], f"attributes.run_id = '{run}'"):  # another store has it
        run = client.create_run(experiment, run_name=f"{name} {mark[:6]}").info.run_id
        client.set_terminated(run)
    return client.create_model_version(name, logged_model(candidate.folder, run), run, {FINGERPRINT: mark})


def _judge(
    client: Any, candidate: Candidate, rival: Any, settings: PromotionSettings, search: SearchSettings
) -> Outcome:
    from nmtflow.decoding.translator import Translator
    from nmtflow.evaluation.contest import Contest

    contest = Contest(Translator.load(candidate.folder), search, settings.margin, settings.least_bleu)
    outcome = contest.alone(candidate.dev)
    if not outcome.wins or not rival:
        return outcome
    champion = fetch_model(f"models:/{rival.name}/{rival.version}")
    yardstick = _unseen(_yardstick(client, rival), candidate.folder) if candidate.dev_is_split_off else []
    return contest.against(Translator.load(champion), yardstick, candidate.dev)


def _yardstick(client: Any, version: Any) -> Pairs:
    if not version.run_id or _YARDSTICK not in [file.path for file in client.list_artifacts(version.run_id)]:
        return []
    with TemporaryDirectory() as folder:
        return read_record(Path(client.download_artifacts(version.run_id, _YARDSTICK, folder)), ReferenceDevSet).pairs


def _unseen(pairs: Pairs, model: Path) -> Pairs:
    """As a corpus grows, a pair may leave the dev set and be trained on."""
    from nmtflow.corpus.seen import Seen

    seen = Seen.load(model).holds((source for source, _ in pairs), (target for _, target in pairs))
    return list(compress(pairs, ~seen))
