"""What `nmtflow translate` does with FILE and `--out`."""

import bz2
import gzip
import lzma
import os
import shutil
import stat
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nmtflow.cli import app
from nmtflow.documents.fill import fill_document
from nmtflow.documents.formats import detect_format
from nmtflow.documents.output import OutputFile
from nmtflow.errors import NmtflowError
from nmtflow.project.params import preset_values, render
from tests.helpers import refusal, run
from tests.stored_projects import STORED
from tests.test_documents import header, shout

MODEL = STORED / "format-1/transformer"
CATALOGUE = header() + '\nmsgid "a"\nmsgstr ""\n\nmsgid "b"\nmsgstr "bé"\n'


def translate(*arguments, model=MODEL):
    result = CliRunner().invoke(
        app, ["translate", f"--model={model}", "--precision=fp32", *arguments], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("a b\nc d\n")
    Path("in.po").write_text(CATALOGUE)


def translate_to_new_file(suffix):
    translate(f"in{suffix}", f"--out=expected{suffix}")
    return Path(f"expected{suffix}").read_bytes()


each_kind = pytest.mark.parametrize("suffix", [".txt", ".po"])


@each_kind
def test_a_symlink_is_written_through_and_the_mode_stays(suffix):
    Path("private").touch(0o600)
    Path(f"link{suffix}").symlink_to("private")
    translate(f"in{suffix}", f"--out=link{suffix}")
    assert Path(f"link{suffix}").is_symlink() and stat.S_IMODE(os.stat("private").st_mode) == 0o600
    assert Path("private").read_bytes() == translate_to_new_file(suffix)


@each_kind
def test_a_fifo_is_written_through(suffix):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_bytes)
        translate(f"in{suffix}", "--out=pipe")
    assert Path("pipe").is_fifo() and received.result() == translate_to_new_file(suffix)


@each_kind
@pytest.mark.parametrize(("extension", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_the_output_is_compressed_as_its_name_says(suffix, extension, module):
    for _ in range(2):  # the second time, a catalogue is merged
        translate(f"in{suffix}", f"--out=out{suffix}.{extension}")
    assert module.decompress(Path(f"out{suffix}.{extension}").read_bytes()) == translate_to_new_file(suffix)
    assert not list(Path().glob("*~"))


def test_the_output_has_the_line_ends_of_the_input():
    Path("windows.txt.gz").write_bytes(gzip.compress(b"a b\r\nc d\r\n"))
    translate("windows.txt.gz", "--out=out.txt")
    assert Path("out.txt").read_bytes() == translate_to_new_file(".txt").replace(b"\n", b"\r\n")


def test_an_edited_text_output_is_backed_up_with_its_mode():
    for index in (1, 2):
        Path("out.txt").write_text(f"edit {index}")
        Path("out.txt").chmod(0o600)
        translate("in.txt", "--out=out.txt")
    assert [Path(f"out.txt.~{index}~").read_text() for index in (1, 2)] == ["edit 1", "edit 2"]
    assert stat.S_IMODE(os.stat("out.txt.~1~").st_mode) == 0o600


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["evaluate", "in.txt", "in.txt", f"--model={MODEL}", "--html"],
        ["vectors", "train", "in.txt", "--set=min_count=1", "--out"],
    ],
)
def test_other_commands_back_up_an_existing_output_too(command):
    Path("page.html").write_text("the user's")
    assert CliRunner().invoke(app, [*command, "page.html"], catch_exceptions=False).exit_code == 0
    assert Path("page.html.~1~").read_text() == "the user's" != Path("page.html").read_text()


def test_an_unedited_text_output_is_replaced_without_a_backup():
    try:
        os.setxattr("in.txt", "user.test", b"")
    except OSError, AttributeError:
        pytest.skip("needs extended attributes")
    translate("in.txt", "--out=out.txt")
    Path("in.txt").write_text("a\n")
    translate("in.txt", "--out=out.txt")
    assert len(Path("out.txt").read_text().splitlines()) == 1 and not list(Path().glob("*~"))


@pytest.mark.parametrize("output", ["in.po", "existing.po", "new.po"])
def test_an_output_that_changes_meanwhile_is_left_alone(output):
    shutil.copy("in.po", "existing.po")
    edited = header() + '\nmsgid "z"\nmsgstr "zède"\n' + CATALOGUE.removeprefix(header())

    def edit_and_translate(texts):
        Path(output).write_text(edited)
        return shout(texts)

    sibling = Path(output.replace(".po", ".nmtflow-1.po"))
    with pytest.raises(NmtflowError, match=f"changed during the translation.*{sibling}"):
        fill_document(Path("in.po"), Path(output), ("en", "fr"), edit_and_translate)
    assert Path(output).read_text() == edited
    assert sibling.read_text() == CATALOGUE.replace('msgid "a"\nmsgstr ""', '#, fuzzy\nmsgid "a"\nmsgstr "A"')


def test_a_failure_leaves_a_text_output_as_it_was():
    with pytest.raises(KeyboardInterrupt), OutputFile(Path("in.txt")).open_generated() as stream:
        stream.write(b"partial")
        raise KeyboardInterrupt
    assert Path("in.txt").read_text() == "a b\nc d\n" and sorted(os.listdir()) == ["in.po", "in.txt"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--glossary=terms.csv", "--out=link.txt"], "is the glossary"),
        (["--glossary=terms.en,terms.fr", "--out=terms.fr"], "is the glossary"),
        (["--out=terms.csv"], "is the glossary"),
        (["--out=models/translator/config.json"], "a file of the model"),
        (["--out=in.po"], "a file of its own kind"),
        (["--out=in.po", "--format=text"], "a file of its own kind"),
        (["--out=models"], "is a directory"),
    ],
)
def test_an_output_that_is_an_input_is_refused(arguments, cause):
    shutil.copytree(MODEL, "models/translator")
    Path("params.yaml").write_text(render(preset_values("phrasebook") | {"glossary": "terms.csv"}))
    for name, text in {"terms.csv": "en,fr\na,b\n", "terms.en": "a\n", "terms.fr": "b\n"}.items():
        Path(name).write_text(text)
    Path("link.txt").symlink_to("terms.csv")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(NmtflowError, match=cause):
        translate("in.txt", *arguments, model="models/translator")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("suffix", ["json", "JSON.gz", "html", "xml", "yaml", "csv", "tsv", "srt", "docx", "rst", "ts"])
def test_a_structured_file_is_refused_unless_it_is_called_text(suffix):
    name = f"a.{suffix}"
    Path(name).write_bytes(gzip.compress(b"a b\nc d\n") if name.endswith(".gz") else b"a b\nc d\n")
    with pytest.raises(NmtflowError, match="--format text"):
        translate(name, "--out=out")
    assert not Path("out").exists()
    assert translate(name, "--format=text") == translate("in.txt")


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff<?xml version="1.0"?>',
        "<!DOCTYPE html>",
        '{\n  "a": "b"}',
        "1\r\n00:00:01,000 --> 00:00:02,000",
        CATALOGUE,
    ],
)
def test_a_structured_file_with_an_unknown_suffix_is_refused(content):
    Path("a.bak").write_text(content)
    with pytest.raises(NmtflowError, match="--format text"):
        detect_format(Path("a.bak"))


@pytest.mark.parametrize("name", ["a.md", "a.txt.gz", "README", "test.pl", "test.src", "test.tok.en"])
def test_a_text_file_needs_no_format(name):
    Path(name).write_bytes(gzip.compress(b"{0} a\n") if name.endswith(".gz") else b"{0} a\n")
    assert detect_format(Path(name), "pl") == "text"


def test_a_stated_format_overrides_the_suffix():
    shutil.copy("in.po", "catalogue")
    translate("catalogue", "--format=po", "--out=catalogue")
    assert Path("catalogue").read_bytes() == translate_to_new_file(".po")


@pytest.mark.slow
def test_standard_streams_that_are_redirected_to_the_output_lose_nothing():
    command = f"nmtflow translate --model '{MODEL}' --precision fp32"
    assert "replace its source" in refusal("sh", "-c", f"{command} --out in.txt < in.txt")
    run("sh", "-c", f"echo first > log; printf 'a b\\r\\nc d\\r\\n' | {command} --out /dev/stdout >> log")
    assert Path("log").read_bytes() == b"first\n" + translate_to_new_file(".txt").replace(b"\n", b"\r\n")
