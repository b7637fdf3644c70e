"""nmtflow as a newcomer gets it."""

import os
import re
import shutil
import sys
import sysconfig

from nmtflow.files import read_json
from tests.helpers import CHECKOUT, SHARED, needs_shared, pairs_of, repro, run


def install(folder, way):
    """Into a new environment, which borrows only the dependencies from this one. Returns its PATH."""
    source = folder / "source"
    for name in run("git", "ls-files", cwd=CHECKOUT).stdout.splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, source / name, follow_symlinks=False)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "x"],
    ):
        run("git", *step, cwd=source)
    run(sys.executable, "-m", "venv", environment := folder / "environment")
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = environment / "bin/pip"
    if way == "wheel":
        run(pip, "wheel", "--no-deps", source, "-w", folder)
    run(
        pip,
        "install",
        "--no-deps",
        "--ignore-installed",
        *(folder.glob("*.whl") if way == "wheel" else [f"git+{source.as_uri()}"]),
    )
    shutil.rmtree(source)
    assert (
        str(packages)
        in run(environment / "bin/python", "-c", "import nmtflow.stages as s; print(s)", cwd=folder).stdout
    )
    return {"PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def test_installed_from_a_git_url_the_first_run_reaches_bleu_90(tmp_path):
    env = install(tmp_path, "git")
    output = run(
        "sh", "-c", "nmtflow init demo && cd demo && dvc repro && nmtflow report", cwd=tmp_path, env=env
    ).stdout
    assert read_json(tmp_path / "demo/reports/evaluate.json")["test"]["bleu"] >= 90 and "synthetic" in output


def test_installed_from_a_wheel_the_readmes_examples_run(tmp_path):
    usage = (CHECKOUT / "README.md").read_text(encoding="utf-8").partition("\n## Use it")[2].partition("\n## ")[0]
    [shell], [python] = (re.findall(rf"```{language}\n(.*?)```", usage, re.DOTALL) for language in ("sh", "python"))
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs_of("train")[:1000]), encoding="utf-8")
    env = install(tmp_path, "wheel")
    run("sh", "-ec", shell, cwd=tmp_path, env=env)
    assert run("python", "-c", python, cwd=tmp_path / "mine", env=env).stdout.startswith("[")


@needs_shared
def test_multi30k_quick_learns_in_a_fraction_of_its_steps(tmp_path):
    run("nmtflow", "init", tmp_path, "--preset=multi30k-quick", "--set=train.max_steps=200")
    repro(tmp_path, env={"NMTFLOW_MIRROR": str(SHARED / "mirror")})
    assert read_json(tmp_path / "reports/evaluate.json")["test"]["bleu"] >= 25
