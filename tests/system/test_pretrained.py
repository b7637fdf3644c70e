"""`hf:NAME` as a user names it, against a hub on loopback."""

import json
import sys

import pytest
from libretranslatepy import LibreTranslateAPI

from nmtflow.files import read_json
from nmtflow.project.params import load_params
from nmtflow.tracking.mlmodel import save_pyfunc
from tests import tiny_pretrained
from tests.fake_hub import REPOSITORY, hub
from tests.helpers import pairs_of, repro, run, write_pairs
from tests.system.test_serve import address_in

FIRST, SECOND = "1" * 40, "2" * 40
REVISIONS = """
import sys
from nmtflow import NmtflowError, Translator
for name in sys.argv[1:]:
    try:
        print(Translator.load(name).config.pretrained.revision)
    except NmtflowError as fault:
        print(fault)
"""


@pytest.fixture(autouse=True)
def own_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub/models"))


def revisions(*names):
    return run(sys.executable, "-c", REVISIONS, *names).stdout.splitlines()


def test_a_download_keeps_its_revision_and_works_without_the_hub(tmp_path, monkeypatch):
    model = tiny_pretrained.build("m2m100", tmp_path / "model")
    (model / "own.py").write_text("")
    (model / "pytorch_model.bin").write_bytes(b"the same weights again")
    name = f"hf:{REPOSITORY}"
    with hub({FIRST: model}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        assert revisions(f"{name}:en:fr") == [FIRST]
        assert not [path for path in server.requests if path.endswith((".py", ".bin"))]
        server.commits[SECOND] = model
        assert revisions(f"{name}:fr:en", f"{name}@{SECOND}:en:fr", f"{name}@v9:en:fr", "hf:someone/else") == [
            FIRST,
            SECOND,
            f"{name}@v9:en:fr: it has no revision v9",
            "hf:someone/else: there is no such folder or public model; for a private one, set HF_TOKEN",
        ]
    assert (
        len(run("nmtflow", "translate", "--model", f"{name}:en:de", stdin="A dog.\nA cat.\n").stdout.splitlines()) == 2
    )
    line = run("nmtflow", "translate", "--model", "hf:someone/else", code=75).stderr.splitlines()[-1]
    assert line == "nmtflow: hf:someone/else: it is not downloaded yet, and Hugging Face cannot be reached"


def test_a_project_fine_tunes_a_pinned_model_which_is_then_served(tmp_path, monkeypatch, start):
    pairs = [(source, target.replace("ch", "ł")) for source, target in pairs_of("train")[:300]]
    for split, own in {"train": pairs[:280], "dev": pairs[280:290], "test": pairs[290:]}.items():
        write_pairs(tmp_path / split, own)
    project = tmp_path / "project"
    with hub({FIRST: tiny_pretrained.build("marian", tmp_path / "model")}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        texts = [f"--{split}={split}" for split in ("train", "dev", "test")]
        run("nmtflow", "init", project, *texts, f"--set=train.start_from=hf:{REPOSITORY}", cwd=tmp_path)
    settings = load_params(project / "params.yaml").train
    assert settings.start_from == f"hf:{REPOSITORY}@{FIRST}"

    assert "train" in repro(project)
    assert repro(project) == ["configure"]
    assert read_json(project / "reports/train.json")["steps"] < 50  # two passes
    assert list(read_json(project / "reports/comparison.json")) == ["parent", "this model"]
    assert read_json(project / "reports/vocab.json")["characters"]["added"][0][0] == "ł"
    assert read_json(project / "models/translator/config.json")["pretrained"]["revision"] == FIRST
    scores = ["nmtflow", "evaluate", "../test.en", "../test.fr", f"--model={settings.start_from}"]
    parent, child = json.loads(run(*scores, "--model=models/translator", "--beam=1", cwd=project).stdout)
    assert child["perplexity"] < parent["perplexity"] / 2

    save_pyfunc(project / "models/translator", tmp_path / "pyfunc")
    assert "transformers==" in (tmp_path / "pyfunc/requirements.txt").read_text()
    _, log = start("nmtflow", "serve", "--port=0", cwd=project)
    answer = LibreTranslateAPI(address_in(log)).translate(pairs[290][0], "en", "fr")
    assert answer == (project / "reports/translations/test.fr").read_text().splitlines()[0]
