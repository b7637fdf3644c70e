"""`make lint` covers stages/ and pipelines/, which lie outside the package's directory."""

import shutil
import sysconfig

import pytest

from tests.helpers import CHECKOUT, run

MYPY_CACHE = "build/lint/.mypy_cache"
pytestmark = pytest.mark.slow


def lint_with_imports(directory, imports):
    """Return the output of `make lint` on a copy of the source with each import added to its file."""
    for name in ("nmtflow", "stages", "pipelines", MYPY_CACHE):
        if (CHECKOUT / name).exists():
            shutil.copytree(CHECKOUT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Makefile", "pyproject.toml", ".importlinter"):
        shutil.copy(CHECKOUT / name, directory)
    for name, statement in imports.items():
        with (directory / name).open("a") as file:
            file.write(f"\n\ndef planted() -> object:\n    {statement}\n\n    return value\n")
    scripts = sysconfig.get_path("scripts")
    return run("make", "--old-file=.venv/installed-dev", "lint", f"BIN={scripts}", cwd=directory, code=2).stdout


def test_missing_names_and_modules_fail_lint(tmp_path):
    imports = {
        "stages/bucket.py": "from nmtflow.stages.inputs import value",
        "stages/encode.py": "from no_such_library import value",
        "pipelines/sweep.py": "from nmtflow.pipelines.no_such_module import value",
    }
    output = lint_with_imports(tmp_path, imports)
    assert all(f"nmtflow/{name}:" in output for name in imports), output


def test_imports_against_the_layers_fail_lint(tmp_path):
    imports = {
        "stages/bucket.py": "import nmtflow.pipelines.flow as value",
        "stages/encode.py": "import prefect as value",
        "nmtflow/training/loop.py": "import mlflow as value",
    }
    assert "0 kept, 3 broken" in lint_with_imports(tmp_path, imports)
