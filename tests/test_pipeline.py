"""The real DVC graph and MLflow store, on tiny data."""

import gzip
import json
import shutil
from hashlib import sha256

import pytest

from nmtflow import Translator, WordVectors
from nmtflow.corpus.lines import read_lines
from nmtflow.files import read_json, write_lines
from nmtflow.project.params import Params
from nmtflow.settings import parse
from nmtflow.stages import clean
from tests.file_server import serving
from tests.helpers import (
    TINY,
    mlflow_client,
    mlflow_runs,
    own_project,
    pairs_of,
    refusal,
    repro,
    run,
    set_params,
    sides,
    states,
    write_pairs,
)
from tests.test_download import tar_of

STAGES = ["configure", "download", "extract", "clean", "vocab", "encode", "bucket", "word2vec", "train", "evaluate"]
STAGES += ["publish"]
pytestmark = pytest.mark.slow


def wmt_archives():
    def text(lines):
        return "".join(line + "\n" for line in lines).encode()

    giga, news = {}, {"dev/newstest2013.de": b"unwanted"}
    for side, (code, role) in enumerate([("en", "ref"), ("fr", "src")]):
        giga[f"giga-fren.release2.fixed.{code}.gz"] = gzip.compress(text(sides(pairs_of("train")[:1500])[side]))
        news[f"dev/newstest2013.{code}"] = text(sides(pairs_of("dev")[:40])[side])
        segments = [f'<seg id="1">{line}</seg>' for line in sides(pairs_of("test")[:30])[side]]
        news[f"dev/newstest2014-fren-{role}.{code}.sgm"] = text(["<doc>", *segments, "</doc>"])
    return {"training-giga-fren.tar": tar_of(giga), "dev.tgz": tar_of(news, "w:gz")}


def test_the_wmt15_preset_runs_and_reruns_only_what_changed(tmp_path):
    project, archives = tmp_path / "un projet à moi", wmt_archives()
    settings = TINY | {"train.validate_every": 30, "model.heads": 4}
    for number, data in enumerate(archives.values()):
        settings |= {
            f"corpus.archives.{number}.sha256": sha256(data).hexdigest(),
            f"corpus.archives.{number}.size": len(data),
        }
    run("nmtflow", "init", project, "--preset=wmt15", *(f"--set={key}={value}" for key, value in settings.items()))
    with serving(archives, "cut") as server:
        assert sorted(repro(project, env={"NMTFLOW_MIRROR": server.url, "LC_ALL": "C"})) == sorted(STAGES)

    assert read_lines(project / "data/clean/test.fr") == sides(pairs_of("test")[:30])[1]
    assert (project / "data/ids/source.ids").stat().st_nlink == 3  # shared with DVC's cache and the run, not copied
    assert not list((project / "data/raw").rglob("*.de*"))
    report = read_json(project / "reports/evaluate.json")
    for scores in report.values():
        assert set(scores) >= {"perplexity", "tokens", "buckets", "bleu", "chrf", "signature"}
        assert scores["bleu_interval"][0] < scores["bleu"] < scores["bleu_interval"][1]
    output = run("nmtflow", "translate", "clean/test.en", cwd=project / "data").stdout
    printed = json.loads(run("sacrebleu", project / "data/clean/test.fr", "-w", "2", stdin=output).stdout)
    assert printed["score"] == report["test"]["bleu"] > 1
    assert WordVectors.load(project / "models/vectors/fr.vec").neighbors("jardin")
    assert "On test's 30 pairs" in run("nmtflow", "report", cwd=project).stdout
    assert "test.bleu" in run("dvc", "metrics", "show", cwd=project).stdout
    plots = json.loads(run("dvc", "plots", "show", "--json", "--split", cwd=project).stdout)
    assert not plots.get("errors")
    assert len(plots["data"]["Training loss"][0]["anchor_definitions"]["<DVC_METRIC_DATA>"]) == 12

    client = mlflow_client(project)
    [tracked] = mlflow_runs(client)
    assert tracked.info.status == "FINISHED" and tracked.data.metrics["test.bleu"] == report["test"]["bleu"]
    assert {"loss", "perplexity", "learning_rate", "gradient_norm", "tokens_per_second"} <= set(tracked.data.metrics)
    assert len(tracked.data.metrics) < 20 and "95% intervals" in tracked.data.tags["mlflow.note.content"]
    assert tracked.data.params["vocab.size"] == "500" and len(tracked.data.tags["mlflow.source.git.commit"]) == 40
    assert len(client.get_run(tracked.info.run_id).inputs.dataset_inputs) == 6
    assert {"samples.json", "evaluate", "vectors"} <= {item.path for item in client.list_artifacts(tracked.info.run_id)}
    assert len(client.search_logged_models([tracked.info.experiment_id])) == 1
    assert next(project.glob(".nmtflow/mlflow/**/clean.json")).stat().st_mode & 0o200  # a rerun can replace it

    assert repro(project) == ["configure"]
    set_params(project, **{"word2vec.epochs": 1})
    found = states(project)
    assert found["encode"] == "fresh" and found["word2vec"].startswith("stale")
    assert repro(project) == ["configure", "word2vec", "publish"]
    set_params(project, **{"train.learning_rate": "1e-2", "train.max_steps": 70})
    result = run("dvc", "repro", cwd=project)
    assert result.stdout.count("Running stage") == 4 and "Resuming from step 43" in result.stderr
    extended = mlflow_runs(client)[0]
    assert extended.info.run_name.startswith("steps=70, ")
    assert {5, 40, 70} <= {point.step for point in client.get_metric_history(extended.info.run_id, "loss")}


def test_own_text_is_split_seeded_and_fine_tuned_with_the_models_vocabulary(tmp_path, phrasebook_model):
    write_pairs(tmp_path / "text/a", [(f"{a} Ğüz", b) for a, b in pairs_of("train")[:600]], ("tr", "no"))
    options = [f"--set={key}={value}" for key, value in (TINY | {"train.seed_embeddings": "word2vec"}).items()]
    run("nmtflow", "init", "p", "--langs", "tr", "no", "--train", "text", *options, cwd=tmp_path)
    repro(project := tmp_path / "p", "word2vec")
    assert WordVectors.load(project / "data/seeds/0.bin").matrix.shape[1] == 64
    assert read_json(project / "reports/clean.json")["held_out"]["dev"] > 3

    write_pairs(tmp_path / "text/b", pairs_of("train")[600:700], ("tr", "no"))
    earlier = shutil.copytree(phrasebook_model(), project / "earlier")
    set_params(project, **{"train.start_from": "earlier", "train.seed_embeddings": "null", "train.max_steps": 2})
    assert "clean" in repro(project, "train")
    assert (project / "models/translator/joint.model").read_bytes() == (earlier / "joint.model").read_bytes()
    sources, references = sides(pairs_of("test")[:50])
    tuned, original = (
        sum(Translator.load(f).score(sources, references)) for f in (project / "models/translator", earlier)
    )
    assert tuned == pytest.approx(original, rel=0.5)

    set_params(project, **{"train.start_from": "models/translator"})
    assert "copy it elsewhere first" in refusal("nmtflow", "stage", "configure", cwd=project)


def test_an_archive_may_be_named_from_the_home_folder(tmp_path):
    (tmp_path / "x.tar").write_bytes(tar_of({"x.tsv": b"a\tb\n"}))
    run("nmtflow", "init", tmp_path / "p", "--set=corpus.train=~/x.tar", env={"HOME": str(tmp_path)})
    assert "path: ~/x.tar" in (tmp_path / "p/params.yaml").read_text()


def test_a_source_may_be_an_address(tmp_path):
    with serving({"x.tsv": "".join(f"{a}\t{b}\n" for a, b in pairs_of("dev")).encode()}) as server:
        run("nmtflow", "init", tmp_path, f"--train={server.url}/x.tsv")
        repro(tmp_path, "clean")
    assert read_json(tmp_path / "reports/clean.json")["read"] == 300


def test_language_models_and_probes_are_stages(tmp_path):
    text, _ = write_pairs(tmp_path / "text", pairs_of("train")[:300])
    changes = ["language_models.text.training.max_steps=20", "language_models.text.model.size=32"]
    changes += ["probes.sum={task: running_sum, model: {size: 16}, training: {max_steps: 20}}"]
    options = [*(f"--{split}={text}" for split in ("train", "dev", "test")), *(f"--set={c}" for c in changes)]
    run("nmtflow", "init", project := tmp_path / "p", "--preset=language-model", *options)
    assert sorted(repro(project, "lm@text", "probe@sum")) == ["configure", "lm@text", "probe@sum"]
    assert set(read_json(project / "reports/lm/text.json")["test"]) == {"perplexity", "tokens", "bits_per_character"}
    probe = read_json(project / "reports/probes/sum.json")
    assert probe["baseline"] > 0 and probe["loss"] != probe["dev_loss"] == pytest.approx(probe["loss"], rel=0.3)
    total, *tokens = run("nmtflow", "lm", "score", "--per-token", cwd=project, stdin="We find\n").stdout.split("\t")
    assert float(total) == pytest.approx(sum(float(token.split()[1]) for token in tokens), abs=1e-3)
    assert run("nmtflow", "lm", "sample", "--prompt=We", cwd=project).stdout.startswith("We")


def test_typical_mistakes_get_one_line(tmp_path):
    write_pairs(tmp_path / "text", pairs_of("dev"))
    assert "nmtflow init" in refusal("nmtflow", "status", cwd=tmp_path)
    assert "did you mean multi30k" in refusal("nmtflow", "init", "p", "--preset=multi30", cwd=tmp_path)
    assert "corpus.languages" in refusal("nmtflow", "init", "p", "--langs", "eng", "fra", "--train=text", cwd=tmp_path)
    assert "no such file" in refusal("nmtflow", "init", "p", "--train=absent.tsv", cwd=tmp_path)
    assert "no such file" in refusal("nmtflow", "init", "p", "--train=absent.zip", cwd=tmp_path)
    assert (
        "two codes" in run("nmtflow", "init", "p", "--langs", "en-fr", "--train", "text", code=2, cwd=tmp_path).stderr
    )
    assert "SRC_FILE,TGT" in run("nmtflow", "init", "p", "--train", "text.en", "text.fr", code=2, cwd=tmp_path).stderr
    assert not (tmp_path / "p").exists()
    run("nmtflow", "init", ".", "--train=text", cwd=tmp_path)
    assert "already has" in refusal("nmtflow", "init", ".", cwd=tmp_path)
    assert "no scores yet" in refusal("nmtflow", "report", cwd=tmp_path)
    with serving({}) as server:
        assert "--port" in refusal("nmtflow", "dashboard", f"--port={server.server_port}", cwd=tmp_path)


@pytest.mark.parametrize("name", ["data/raw/pairs.tsv", "data/clean/old/train.en", "reports/train.json"])
def test_a_project_is_not_made_over_files_that_it_would_delete(tmp_path, name):
    write_lines(tmp_path / name, ["a\tb"])
    assert f"{name} would be lost" in refusal("nmtflow", "init", ".", cwd=tmp_path)


@pytest.mark.parametrize("cache", ["hardlink", "copy"])
def test_a_users_file_among_the_outputs_stops_the_pipeline_and_survives(tmp_path, cache):
    project = own_project(tmp_path / "p")
    run("dvc", "config", "cache.type", cache, cwd=project)
    for stage in ("configure", "download", "extract", "clean"):  # as if DVC was killed before it saved them
        run("nmtflow", "stage", stage, cwd=project)
    repro(project, "clean")
    shutil.rmtree(project / ".nmtflow/made")  # as in a clone that pulled
    write_lines(project / "data/raw/.DS_Store", ["left by a file manager"])
    run("nmtflow", "stage", "configure", cwd=project)
    for name in ("data/raw/mine.tsv", "data/clean/dev.en", "models/vectors/mine.vec"):
        write_lines(project / name, ["mine"])
        assert f"{name} would be lost" in run("dvc", "repro", cwd=project, code=255).stderr
        assert (project / name).read_text() == "mine\n"
        (project / name).unlink()


def test_a_folder_whose_name_only_starts_like_an_output_is_watched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "data/raw_text/a", pairs_of("dev")[:5])
    inputs = clean.Inputs.of(parse(Params, {"corpus": {"train": [{"path": "data/raw_text/a"}]}}), "")
    assert [file.name for file in inputs.user_files()] == ["a.en", "a.fr"]


def test_a_disk_that_fills_gives_one_line_and_leaves_nothing(tmp_path):
    project = own_project(tmp_path / "p")
    run("nmtflow", "stage", "configure", cwd=project)
    assert "File too large" in refusal("sh", "-c", "ulimit -f 20 && nmtflow stage clean", cwd=project)
    assert [path.name for path in (project / "data").iterdir()] == ["settings"]
