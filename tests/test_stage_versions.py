"""A data stage's outputs may change only together with its version in stages/versions.py."""

import contextlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from nmtflow import WordVectors
from nmtflow.corpus.lines import get_text_checksum, read_lines
from nmtflow.files import fingerprint, read_json, write_lines
from nmtflow.project.graph import PACKAGED_GRAPH, load_graph, own_stages
from nmtflow.project.params import Params, preset_values
from nmtflow.settings import parse
from nmtflow.stages.snapshots import stage_module, take_snapshots
from nmtflow.stages.versions import STAGE_VERSIONS
from nmtflow.vocab.tokenizers import Vocabulary
from tests.helpers import pairs_of, write_pairs

# When a digest changes, raise the stage's version and replace its entry. Start with the first stage that fails:
# the later ones read its outputs, and if their own code is unchanged they need only the new digest.
EXPECTED_DIGESTS = {
    ("download", 1): "2136e42052d70494",
    ("extract", 1): "4b3422056a314e9b",
    ("clean", 1): "a1c040db608b6130",
    ("vocab", 2): "8ed0ed996ecf4395",
    ("encode", 2): "3f4893110d8f2735",
    ("bucket", 1): "dceda25e4cfb69d7",
    ("word2vec", 1): "9239cdcd5028df3a",
}
DATA_STAGES = [stage for stage, _ in EXPECTED_DIGESTS]
FIXED_METADATA = {"mtime": 0, "mode": 0o644, "uid": 0, "gid": 0, "uname": "", "gname": ""}
FILES = {
    "a.tsv": "en\tfr\n  Two   spaces\u2028here.\tDeux   espaces ici.\nEmpty\t\nThe same text.\tThe same text.\n"
    f"Short.\t{'Beaucoup trop long. ' * 30}\n"
    "See https://example.org for 3 cars.\tVoir https://example.org pour 3 autos.\n",
    "b.jsonl": '{"en": "Caf\\u00e9 <b>open</b> at 9:30.", "fr": "Cafe\\u0301 <b>ouvert</b> à 9:30."}\n',
    "c.csv": 'en,fr\n"Yes, ""it"" is.","Oui, « il » l\'est."\n',
    "d.po": 'msgid ""\nmsgstr "Language: fr\\n"\n\nmsgid "Open %s now"\nmsgstr "Ouvrir %s maintenant"\n',
    "e.tmx": '<tmx><body><tu><tuv xml:lang="en"><seg>A &amp; B go home.</seg></tuv>'
    '<tuv xml:lang="fr"><seg>A &amp; B rentrent.</seg></tuv></tu></body></tmx>',
    "f.xlf": '<xliff version="1.2"><file source-language="en" target-language="fr"><body><trans-unit id="1">'
    '<source>Save <g id="1">all</g> files.</source><target>Enregistrer <g id="1">tous</g> les fichiers.</target>'
    "</trans-unit></body></file></xliff>",
}


def get_checksums(directory):
    return {path.name: get_text_checksum(path) for path in Path(directory).rglob("[!.]*") if path.is_file()}


def read_outputs():
    """Return each stage's outputs without their floating-point values, which depend on the processor."""
    dropped = [json.loads(line) for line in read_lines(Path("reports/dropped.jsonl.zst"))]
    ids = {name: digest for name, digest in get_checksums("data/ids").items() if name != "lexicon.safetensors"}
    vectors = [WordVectors.load(f"models/vectors/{language}.vec") for language in ("en", "fr")]
    return {
        "download": read_json(Path("data/downloads.json")),
        "extract": get_checksums("data/raw"),
        "clean": [get_checksums("data/clean"), [pair["reason"] for pair in dropped]],
        "vocab": [Vocabulary.load(Path("data/vocab")).source.pieces, read_json(Path("data/vocab/text.json"))],
        "encode": ids,
        "bucket": [np.load("data/buckets/members.npy").tolist(), read_json(Path("data/buckets/buckets.json"))],
        "word2vec": [(table.words, table.matrix.shape) for table in vectors],
    }


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Run the data stages on a corpus with several formats, duplicates, misaligned pairs and test pairs."""
    pairs = pairs_of("train")[:1200]
    misaligned = [(pairs_of("train")[2000 + index][0], pairs_of("train")[3000 + index][1]) for index in range(5)]
    with contextlib.chdir(tmp_path_factory.mktemp("stages")):
        with tarfile.open("corpus.tar", "w") as archive:
            for path in write_pairs(Path("pairs"), pairs + pairs[:3] + misaligned + pairs_of("test")[:3]):
                archive.add(path, filter=lambda member: member.replace(**FIXED_METADATA, deep=False))
        write_pairs(Path("test"), pairs_of("test")[:20])
        for name, text in FILES.items():
            write_lines(Path("text", name), [text])
        corpus = {"archives": [{"url": "corpus.tar"}], "train": ["data/raw/corpus/pairs", "text"], "test": "test"}
        params = parse(Params, {"corpus": corpus, "vocab": {"size": 600}, "word2vec": {"epochs": 1}})
        for stage in DATA_STAGES:
            module = stage_module(stage)
            module.run(module.Inputs.of(params, ""))
        return read_outputs()


@pytest.mark.parametrize("stage", DATA_STAGES)
def test_outputs_match_the_stage_version(outputs, stage):
    assert fingerprint(outputs[stage]) == EXPECTED_DIGESTS.get((stage, STAGE_VERSIONS[stage]))


def test_a_new_version_changes_its_snapshot_and_those_of_dependent_training_stages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params = parse(Params, preset_values("phrasebook"))
    stages = own_stages(load_graph(PACKAGED_GRAPH), params)
    before = take_snapshots(params, stages)
    monkeypatch.setitem(STAGE_VERSIONS, "clean", STAGE_VERSIONS["clean"] + 1)
    after = take_snapshots(params, stages)
    assert {name for name in before if before[name] != after[name]} == {"clean", "train"}
