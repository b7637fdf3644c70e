"""Settings, presets, and the shape of the project."""

import re
import sys
from dataclasses import fields
from typing import get_type_hints

import pytest

from nmtflow.corpus.settings import Archive, Source
from nmtflow.errors import NmtflowError
from nmtflow.project.create import DVC_CONFIG, switch_preset
from nmtflow.project.params import Params, load_params, preset_names, preset_values, render
from nmtflow.settings import assign, load_yaml, nested_settings, parse
from tests.helpers import CHECKOUT, SHARED, needs_shared, run


def with_changes(*assignments):
    return load_yaml(render(assign(preset_values("probes"), assignments)), "")


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_being_written_out(name):
    assert parse(Params, load_yaml(render(preset_values(name)), name)) == parse(Params, preset_values(name))


def test_the_checkout_is_a_project_like_any_other():
    assert (CHECKOUT / ".dvc/config").read_text().startswith(DVC_CONFIG)
    assert load_params(CHECKOUT / "params.yaml")
    assert not list((CHECKOUT / "nmtflow").rglob("dvc.yaml"))  # DVC would run it too


def test_values_are_read_as_dvc_reads_them():
    values = with_changes("train.learning_rate=1e-5", "corpus.languages=[en, no]", "corpus.train.0.separator=|")
    assert values["train"]["learning_rate"] == 1e-5 and values["corpus"]["languages"] == ["en", "no"]
    assert values["corpus"]["train"][0]["separator"] == "|"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.learning_rte=1", "unknown setting train.learning_rte; did you mean learning_rate?"),
        ("max_steps=30", "did you mean train.max_steps?"),
        ("train.dropout=0.2", "did you mean model.dropout?"),
        ("train.max_minutes=None", "write null"),
        ("modle.size=1", "did you mean model?"),
        ("probes.adding.model.cel=gru", "did you mean cell?"),
        ("corpus.train.0.wieght=2", "did you mean weight?"),
        ("train.max_steps=0", "train.max_steps: Input should be greater than or equal to 1, not 0"),
        ("train.learning_rate=0,1", "train.learning_rate: Input should be a valid number"),
        ("model.cell=rnn", "'gru', 'lstm', 'tanh' or 'irnn'"),
        ("model.heads=7", "multiple of heads"),
        ("corpus.languages=[en, ../x]", "part of a file name"),
        ("corpus.archives.0.url=https://me:secret@example.org/x.tar", "~/.netrc"),
        ("train.seed", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(NmtflowError, match=re.escape(message)) as error:
        with_changes(assignment)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("text", ["news", "[news]", "{path: news}", "[{path: news}]"])
def test_a_source_may_be_just_its_path(text):
    corpus = parse(Params, with_changes(f"corpus.dev={text}", "corpus.test=", "corpus.more_tests.more=news")).corpus
    assert corpus.dev == [corpus.more_tests["more"]] == [Source(path="news")] and corpus.test == []


def test_switching_presets_keeps_edited_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (params := tmp_path / "params.yaml").write_text("# mine")
    for name in ("multi30k", "wmt15"):
        switch_preset(name)
    assert load_params(params).vocab.size == 40_000
    assert [copy.read_text() for copy in tmp_path.glob("params.*.yaml")] == ["# mine"]


@needs_shared
@pytest.mark.parametrize("name", ["wmt14", "wmt15", "multi30k"])
def test_presets_hold_the_published_checksums(name):
    rows = (SHARED / "wmt.md").read_text(encoding="utf-8").splitlines()
    for archive in (Archive(**values) for values in preset_values(name)["corpus"]["archives"]):
        [row] = [row for row in rows if archive.sha256 in row]
        assert archive.url.endswith(row.split("|")[1].removeprefix("http:")) and str(archive.size or "") in row


def test_every_setting_is_documented_in_its_own_section():
    """A group of settings that several sections share is explained where it first comes."""
    sections = (CHECKOUT / "docs/settings.md").read_text(encoding="utf-8").split("\n## ")
    explained = set()
    for name in (field.name for field in fields(Params)):
        [section] = [section for section in sections[1:] if f"`{name}`" in section.partition("\n")[0]]
        kinds = list(filter(None, [nested_settings(get_type_hints(Params)[name])]))
        for kind in kinds:
            kinds += filter(None, map(nested_settings, get_type_hints(kind).values()))
        settings = {field for kind in kinds for field in fields(kind)} - explained
        assert {field.name for field in settings} <= set(re.findall(r"`(\w+)`", section)), name
        explained |= settings


@pytest.mark.parametrize("modules", ["cli", "stages.*"])
def test_nothing_slow_is_imported_before_it_is_used(modules):
    """`configure` imports every stage's module, each time that `dvc repro` is run."""
    stages = [
        f"nmtflow.stages.{file.stem}" for file in (CHECKOUT / "stages").glob("*.py") if "\ndef run(" in file.read_text()
    ]
    names = stages if modules == "stages.*" else [f"nmtflow.{modules}"]
    slow = {"dvc", "httpx", "matplotlib", "mlflow", "numba", "numpy", "prefect", "pyarrow", "sacrebleu", "torch"}
    code = f"import sys, {', '.join(names)}; print(*sorted(sys.modules.keys() & {slow}))"
    assert run(sys.executable, "-c", code).stdout.strip() == ""
