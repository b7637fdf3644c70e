"""Takes over what version 0.2 trained. It kept no records, and named a run's folder by a hash of its data and settings.

So what each model was made from is worked out from `dvc.lock`, once, before any stage can prepare the data anew.
"""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nmtflow.corpus.lines import read_lines
from nmtflow.errors import NmtflowError
from nmtflow.evaluation.records import Samples
from nmtflow.files import checksum, fingerprint, link, model_fingerprint, read_json, replacing
from nmtflow.layout import (
    BUCKETS,
    CLEAN,
    HELD_OUT,
    IDS,
    PARAMS,
    REPORTS,
    SAMPLES,
    SEEDS,
    SETTINGS,
    TRANSLATIONS,
    TRANSLATOR,
    VOCAB,
    state,
)
from nmtflow.project.graph import Stage, load_graph, own_stages, upstream
from nmtflow.project.origins import Origin
from nmtflow.project.outputs import claim
from nmtflow.project.params import Params
from nmtflow.project.records import Record, store_recorded_result
from nmtflow.project.releases import ANY_ENTRY, Release
from nmtflow.project.runs import Request, RunNote, Source, StoredRun, runs_folder
from nmtflow.schemas import write_record
from nmtflow.settings import load_yaml, parse
from nmtflow.stages import lm, train
from nmtflow.stages.evaluate import SAMPLE_LINES
from nmtflow.stages.inputs import TrainingInputs
from nmtflow.stages.snapshots import inputs_of, requests_in, take_snapshots

LOCK = Path("dvc.lock")
OLD_CODE = "0.2"
_CHANGE_MARGIN_SECONDS = 60  # a copied project's files all have about the same time
_SUFFIXES_READ_THEN = {".tsv", ".tab", ".csv", ".txt", ".jsonl", ".ndjson", ".tmx"}
_UNSHAPING_THEN = {"max_steps", "max_minutes", "log_every", "checkpoint_every", "keep_checkpoints", "device"}
_UNSHAPING_THEN |= {"precision", "compile", "processes", "machines", "first_machine"}


def adopt_old_results() -> None:
    """Does nothing once `configure` has succeeded under a later version."""
    if not _is_locked_by_old_version():
        return
    state().mkdir(exist_ok=True)
    lock = load_yaml(LOCK.read_bytes(), str(LOCK))["stages"]
    params = parse(Params, lock["configure"]["params"][str(PARAMS)], str(LOCK))
    old = _OldProject(params, lock, own_stages(load_yaml(Release.unrecorded().graph, "dvc.yaml"), params))
    try:
        snapshots = take_snapshots(params, own_stages(load_graph(), params))
    except NmtflowError:  # the files that it was made from are gone
        snapshots = {}
    for name, request in requests_in(snapshots).items():
        if not Record.path(name).exists():
            _adopt(old, inputs_of(name, params), request, snapshots)
    _note_other_runs()


def _is_locked_by_old_version() -> bool:
    """It had no stage `publish`, and its snapshots no `inputs`."""
    text = LOCK.read_text(encoding="utf-8") if LOCK.exists() else ""
    if "nmtflow stage configure" not in text or "nmtflow stage publish" in text:
        return False
    return not any("inputs" in read_json(snapshot) for snapshot in SETTINGS.glob("*.json"))


@dataclass
class _OldProject:
    params: Params  # as `configure` last found them
    lock: dict[str, Any]
    stages: list[Stage]

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def before(self, name: str) -> list[str]:
        """The stages that decided its data."""
        names = {stage.name for stage in upstream(self.stage(name), self.stages)} - {"configure"}
        return sorted(names if self.params.train.seed_embeddings else names - {"word2vec"})

    def is_fresh(self, name: str) -> bool:
        """Whether it last ran with these settings, on what the stages before it last made."""
        if name not in self.lock or not all(output.exists() for output in self.stage(name).outputs):
            return False
        made = {output["path"]: output["md5"] for stage in self.lock.values() for output in stage.get("outs", [])}
        made |= {file.as_posix(): hashlib.md5(file.read_bytes()).hexdigest() for file in SETTINGS.glob("*.json")}
        return all(made.get(used["path"], used["md5"]) == used["md5"] for used in self.lock[name]["deps"])

    def has_same_files(self, name: str, snapshots: dict[str, Any]) -> bool:
        """Files of a kind that it could not read are no change by the user."""
        old_snapshot = SETTINGS / f"{name}.json"
        if not old_snapshot.exists():
            ended = LOCK.stat().st_mtime + _CHANGE_MARGIN_SECONDS
            return all(file.stat().st_mtime <= ended for file in inputs_of(name, self.params).user_files())
        if "files" not in read_json(old_snapshot):
            return True
        then, now = ({tuple(file) for file in own["files"]} for own in (read_json(old_snapshot), snapshots[name]))
        readable = _SUFFIXES_READ_THEN | {f".{code}".lower() for code in self.params.corpus.languages}
        added = [name for name, _ in now - then if readable.intersection(Path(name.lower()).suffixes)]
        return then <= now and not added


def _adopt(old: _OldProject, inputs: TrainingInputs, request: Request, snapshots: dict[str, Any]) -> None:
    name, earlier = inputs.stage, old.before(inputs.stage)
    if not all(map(old.is_fresh, earlier)) or not old.has_same_files(name, snapshots):
        return
    note = RunNote("adopted", OLD_CODE, request.settings, [], [inputs.prepared()])
    if all(old.has_same_files(stage, snapshots) for stage in earlier):
        note.sources = [Source(request.source.origin, OLD_CODE)]
    with TemporaryDirectory(dir=state()) as kept, suppress(NmtflowError):  # such as a parent that is gone
        inputs.keep_data(Path(kept))
        note.name = _old_name(inputs, Path(kept))
        with replacing(runs_folder(name) / note.name / "data", folder=True) as draft:
            link(Path(kept), draft)
    run = StoredRun(runs_folder(name) / note.name, note)
    run.use(as_trial=False)
    if old.is_fresh(name):
        _adopt_result(inputs, run, request.attempt)
    if name == "train" and old.is_fresh(name) and old.is_fresh("evaluate"):
        _adopt_scores(old.params)


def _adopt_result(inputs: TrainingInputs, run: StoredRun, attempt: str) -> None:
    if isinstance(inputs, train.Inputs):
        train.write_split_off(inputs, CLEAN, HELD_OUT)
        claim(HELD_OUT)
    Record(run.note, attempt, fingerprint(inputs.outputs()[0])).save(inputs.stage)
    store_recorded_result(inputs.stage, inputs.outputs())


def _adopt_scores(params: Params) -> None:
    source, target = params.corpus.languages
    sets = {}
    for name in params.corpus.held_out():
        files = CLEAN / f"{name}.{source}", TRANSLATIONS / f"{name}.{target}", CLEAN / f"{name}.{target}"
        columns = zip(("source", "translation", "reference"), files, strict=True)
        sets[name] = {title: read_lines(file)[:SAMPLE_LINES] for title, file in columns}
    write_record(SAMPLES, Samples(model_fingerprint(TRANSLATOR), asdict(params.evaluate), sets, None))


def _note_other_runs() -> None:
    """Nothing can tell what they were trained on, but `prune` should list them."""
    for folder in (state() / "checkpoints").glob("*/*/"):
        if not (folder / "run.json").exists():
            StoredRun(folder, RunNote(folder.name, OLD_CODE, Origin.of({}), [], []), is_trial=False).save()


def _old_name(inputs: Any, kept: Path) -> str:
    if isinstance(inputs, train.Inputs):
        return _old_translator_name(inputs, kept)
    section = "language_models" if isinstance(inputs, lm.Inputs) else "probes"
    entry = _not_default(asdict(inputs.entry), f"{section}.{ANY_ENTRY}")
    entry["training"] = _shaping(entry["training"])
    if not isinstance(inputs, lm.Inputs):
        return fingerprint(entry | {"task": inputs.entry.task})
    from nmtflow.vocab.tokenizers import Vocabulary

    entry |= {"train": inputs.entry.train, "dev": inputs.entry.dev, "test": None}
    entry["vocab"]["symbols"] = inputs.entry.vocab.symbols
    return fingerprint(entry, Vocabulary.load(kept / "vocab").target.pieces, inputs.text("train"), inputs.text("dev"))


def _old_translator_name(inputs: train.Inputs, kept: Path) -> str:
    parent_config = kept / "parent/config.json" if (kept / "parent").exists() else None
    parent: dict[str, Any] = {"model": asdict(inputs.model), "max_source_tokens": 0}
    if parent_config:
        parent = read_json(parent_config)
    buckets = [bucket for bucket in read_json(REPORTS / "buckets.json")["buckets"] if bucket["pairs"]]
    source_tokens, target_tokens = (sum(row[f"{side}_tokens"] for row in buckets) for side in ("source", "target"))
    config = {
        "model": _not_default(parent["model"], "model"),
        "languages": inputs.languages,
        "max_source_tokens": max(buckets[-1]["edges"][0], parent["max_source_tokens"]),
        "length_ratio": round(target_tokens / source_tokens, 3),
    }
    dev = [CLEAN / f"dev.{code}" for code in inputs.languages]
    texts = read_json(IDS / "texts.json") | {path.as_posix(): checksum(path) for path in dev}
    shaping = _shaping(_not_default(asdict(inputs.train), "train"))
    return fingerprint(config, shaping, texts, VOCAB, BUCKETS, SEEDS, parent_config)


def _not_default(values: dict[str, Any], section: str) -> dict[str, Any]:
    """Of the settings that there were then, by the defaults of then."""
    defaults, found = Release.unrecorded().defaults, {}
    for key, value in values.items():
        if isinstance(value, dict):
            found[key] = _not_default(value, f"{section}.{key}")
        elif value != defaults.get(f"{section}.{key}", value):
            found[key] = value
    return found


def _shaping(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _UNSHAPING_THEN}
