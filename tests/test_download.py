import gzip
import io
import random
import tarfile
import zipfile
from hashlib import sha256

import pytest

from nmtflow.corpus import download
from nmtflow.corpus.archives import unpack
from nmtflow.corpus.download import Downloads
from nmtflow.corpus.lines import read_lines
from nmtflow.corpus.settings import Archive
from nmtflow.corpus.sources import find_files
from nmtflow.errors import NmtflowError, TransientError
from nmtflow.files import replacing
from nmtflow.project.params import Params, preset_values
from nmtflow.settings import parse
from tests.file_server import serving

DATA = random.Random(0).randbytes(100_000)
DIGEST = sha256(DATA).hexdigest()


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0, 0))
    return lambda base, **known: Downloads(tmp_path, tmp_path / "state").fetch(Archive(url=f"{base}/x.tgz", **known))[0]


def tar_of(members, mode="w"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as tape:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tape.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize("faults", [["cut"], ["cut", "no-ranges"], ["busy", "busy"], ["redirect"], ["cut"] * 6])
def test_a_troubled_download_ends_whole_and_is_kept(fetch, faults):
    with serving({"x.tgz": DATA}, *faults) as server:
        assert fetch(server.url, sha256=DIGEST).read_bytes() == DATA
        assert fetch(server.url, sha256=DIGEST).read_bytes() == DATA
        assert len(server.requests) == len(faults) + (faults[-1] != "no-ranges")


def test_a_shorter_range_than_was_asked_for_is_not_taken_for_the_rest(fetch):
    with serving({"x.tgz": DATA}, "cut", "short-range", "short-range") as server:
        assert fetch(server.url).read_bytes() == DATA
    assert [asked for _, asked in server.requests] == [None, "bytes=50000-", "bytes=51000-", "bytes=52000-"]


@pytest.mark.parametrize("later", [DATA, DATA[::-1]], ids=["same", "changed"])
def test_the_next_run_continues_a_cut_download_unless_the_file_changed(fetch, later):
    with serving({"x.tgz": DATA}, "cut", *["busy"] * 3) as server:
        with pytest.raises(TransientError, match="NMTFLOW_MIRROR"):
            fetch(server.url)
        server.files["x.tgz"] = later
        assert fetch(server.url).read_bytes() == later
        assert server.requests[-1][1] == "bytes=50000-"


@pytest.mark.parametrize(
    ("faults", "known", "cause"),
    [(["html"], {}, "web page"), ([], {"sha256": "0" * 64}, "checksum"), ([], {"size": 5}, "not the expected 5")],
)
def test_a_wrong_file_is_never_kept(fetch, faults, known, cause):
    with serving({"x.tgz": DATA}, *faults) as server:
        with pytest.raises(NmtflowError, match=cause):
            fetch(server.url, **known)
        assert fetch(server.url).read_bytes() == DATA


def test_a_mirror_folder_is_used_in_place_and_checked(fetch, tmp_path, monkeypatch):
    monkeypatch.setenv("NMTFLOW_MIRROR", str(tmp_path))
    (tmp_path / "x.tgz").write_bytes(DATA)
    with serving({}) as home:
        assert fetch(home.url, sha256=DIGEST) == tmp_path / "x.tgz"
        (tmp_path / "x.tgz").write_bytes(DATA[::-1])
        with pytest.raises(NmtflowError, match="checksum"):
            fetch(home.url, sha256=DIGEST)
    assert not home.requests


def test_a_mirror_that_lacks_the_file_leads_home_without_showing_its_password(fetch, monkeypatch, caplog):
    with serving({}) as mirror, serving({"x.tgz": DATA}) as home:
        monkeypatch.setenv("NMTFLOW_MIRROR", mirror.url.replace("//", "//me:secret@"))
        assert fetch(home.url).read_bytes() == DATA
    assert mirror.requests and "404" in caplog.text and "secret" not in caplog.text


def test_a_proxy_is_used(fetch, monkeypatch):
    with serving({"x.tgz": DATA}) as proxy, serving({}) as home:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert fetch(home.url).read_bytes() == DATA
    assert proxy.requests[0][0] == f"{home.url}/x.tgz"


@pytest.mark.parametrize(
    ("name", "faults"),
    [("x.tsv", ["gzip"]), ("x.tsv", ["gzip-cut", "gzip", "gzip"]), ("x.tsv", ["gzip-cut"]), ("x.tgz", ["called-gzip"])],
)
def test_a_content_encoding_is_undone(tmp_path, monkeypatch, name, faults):
    monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0, 0))
    with serving({name: DATA}, *faults) as server:
        path, _ = Downloads(tmp_path, tmp_path).fetch(Archive(url=f"{server.url}/{name}"))
    assert path.read_bytes() == DATA


def test_too_little_disk_stops_before_downloading(tmp_path):
    with pytest.raises(NmtflowError, match=r"takes about .* GB of disk, but only"):
        Downloads(tmp_path, tmp_path).check_space([Archive(url="http://127.0.0.1/x.tar", size=10**15)])


@pytest.mark.parametrize("suffix", ["tar", "tgz", "tar.bz2", "tar.xz", "zip"])
def test_only_wanted_members_are_unpacked_and_none_outside(tmp_path, suffix):
    members = {
        "./a/x.en": b"one\n",
        "a/y.en.gz": gzip.compress(b"two\n"),
        "a/x.de": b"",
        "../../up.en": b"3",
        "/abs.en": b"4",
    }
    path = tmp_path / f"c.{suffix}"
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as bundle:
            for name, content in members.items():
                bundle.writestr(name, content)
    else:
        path.write_bytes(tar_of(members, {"tar": "w", "tgz": "w:gz"}.get(suffix, f"w:{suffix[4:]}")))
    unpack(Archive(url=path.name, members=["*.en*"]), path, tmp_path / "p/q")
    found = {str(file.relative_to(tmp_path / "p/q/c")): read_lines(file) for file in tmp_path.rglob("*.en*")}
    assert found == {"a/x.en.zst": ["one"], "a/y.en.gz": ["two"], "up.en.zst": ["3"], "abs.en.zst": ["4"]}
    with pytest.raises(NmtflowError, match="no member like absent"):
        unpack(Archive(url=path.name, members=["absent"]), path, tmp_path / "r")


@pytest.mark.parametrize(
    ("name", "mode", "kept"), [("c.tar", "w", 50_000), ("c.tar", "w", 100_864), ("c.tgz", "w:gz", -9)]
)
def test_a_cut_archive_leaves_nothing(tmp_path, name, mode, kept):
    (path := tmp_path / name).write_bytes(tar_of({"a": DATA, "b": DATA}, mode)[:kept])
    with pytest.raises(NmtflowError, match="cut short"), replacing(tmp_path / "raw", folder=True) as folder:
        unpack(Archive(url=name), path, folder)
    assert list(tmp_path.iterdir()) == [path]


def test_a_flipped_bit_in_a_later_header_is_refused(tmp_path):
    data = bytearray(tar_of({"first": b"a", "second": b"b", "third": b"c"}, "w"))
    data[data.index(b"second")] ^= 1
    (path := tmp_path / "c.tar").write_bytes(data)
    with pytest.raises(NmtflowError, match="damaged"):
        unpack(Archive(url=path.name), path, tmp_path / "raw")


def test_deflate64_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "c.zip", "w") as bundle:
        bundle.writestr("a.tsv", b"a")
        bundle.getinfo("a.tsv").compress_type = 9
    with pytest.raises(NmtflowError, match="Deflate64"):
        unpack(Archive(url=path.name), path, tmp_path / "raw")


def test_the_wmt14_preset_finds_each_corpus_in_its_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = parse(Params, preset_values("wmt14")).corpus
    for archive in corpus.archives:
        names = [member.replace("*", ".fixed") for member in archive.members] + ["training/other.de-en.en"]
        path = tmp_path / archive.name
        path.write_bytes(tar_of(dict.fromkeys(names, b""), "w:gz" if path.suffix == ".tgz" else "w"))
        unpack(archive, path, tmp_path / "data/raw")
    assert [len(find_files(source.path, corpus.languages, tmp_path)) for source in corpus.sources()] == [1] * 7
