"""A failure of MLflow gives one warning; an error in nmtflow's own code is raised."""

import sys

import pytest

from nmtflow.tracking.run import Run
from tests.helpers import free_port


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def count_warnings_of_a_run(caplog):
    with Run("run") as tracked:
        tracked.params({"size": 1})
        tracked.metrics({"loss": 1.0})
    return caplog.text.count("MLflow failed")


def test_a_server_that_is_down_gives_one_warning(monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert count_warnings_of_a_run(caplog) == 1


def test_a_damaged_store_gives_one_warning(tmp_path, caplog):
    (tmp_path / ".nmtflow/mlflow").mkdir(parents=True)
    (tmp_path / ".nmtflow/mlflow/mlflow.db").write_text(100 * "not a database")
    assert count_warnings_of_a_run(caplog) == 1


def test_a_missing_mlflow_gives_one_warning(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert count_warnings_of_a_run(caplog) == 1


def test_only_an_error_that_arises_in_mlflow_is_suppressed(tmp_path, caplog):
    with Run("run") as tracked:
        with pytest.raises(FileNotFoundError):
            tracked.files(tmp_path / "missing.json")
        with pytest.raises(TypeError):
            tracked.describe([b"not text"])
        (tmp_path / "config.json").write_text("[]")
        with pytest.raises(AttributeError):
            tracked.model(tmp_path, {}, 0)
        assert "MLflow failed" not in caplog.text
        tracked.params({"invalid name!": 1})
    assert caplog.text.count("MLflow failed") == 1
