import json
import os
import pty
import shutil
import subprocess

import pytest

from nmtflow import NmtflowError, Translator
from nmtflow.decoding.settings import SearchSettings
from nmtflow.evaluation.scores import bleu_for, evaluate
from nmtflow.files import read_json, write_json, write_lines
from tests.helpers import CHECKOUT, data_of, fit, pairs_of, refusal, run, sides, write_pairs

SOURCES, REFERENCES = sides(pairs_of("test"))
RECURRENT = [pytest.param(name, marks=pytest.mark.slow) for name in ("rnn", "tutorial")]
each_architecture = pytest.mark.parametrize("architecture", ["transformer", *RECURRENT])


@each_architecture
def test_the_batch_size_does_not_change_the_text(phrasebook_model, architecture):
    translator = Translator.load(phrasebook_model(architecture))
    alone, together = (translator.translate(SOURCES[:201], batch_size=size) for size in (1, 32))
    assert sum(map(str.__ne__, alone, together)) <= 1
    assert bleu_for("fr").corpus_score(together, [REFERENCES[:201]]).score > 30


@each_architecture
def test_attention_has_a_distribution_for_each_token(phrasebook_model, architecture):
    source, target, weights = Translator.load(phrasebook_model(architecture)).attention("We find the red car.")
    assert weights.shape == (len(target), len(source)) and "red" in source
    assert weights.sum(1) == pytest.approx(1, abs=1e-5)


def test_the_command_answers_line_for_line_in_any_locale(phrasebook_model):
    lines = ["" if number % 4 == 0 else SOURCES[number % 300] for number in range(1300)]
    lines[1:4] = ["We\u2028find\x85the\fcar\t.", " \t", "We find\rthe car."]
    text, locale = "\ufeff" + "\r\n".join(lines), {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = run("nmtflow", "translate", "--model", phrasebook_model(), stdin=text, env=locale).stdout.splitlines()
    assert output == Translator.load(phrasebook_model()).translate(lines)
    assert [not line.strip() for line in output] == [not line.strip() for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize("terminal", [False, True])
def test_each_line_is_answered_before_the_next_is_sent(phrasebook_model, terminal):
    reading, writing = pty.openpty()[::-1] if terminal else os.pipe()
    command = ["nmtflow", "translate", "--model", phrasebook_model()]
    with subprocess.Popen(command, stdin=reading, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for line in SOURCES[:2]:
            os.write(writing, f"{line}\n".encode())
            assert [process.stdout.readline().decode().strip()] == Translator.load(phrasebook_model()).translate([line])
        os.write(writing, b"\x04") if terminal else os.close(writing)
        assert process.stderr.read() == b"> " * 3 * terminal


@pytest.mark.parametrize("words", [39, 40, 41, 8000])
@pytest.mark.parametrize("gap", [" ", ", ", ". ", ""])
def test_no_part_of_a_long_line_is_left_out(phrasebook_model, words, gap):
    translator, line = Translator.load(phrasebook_model()), gap.join(["car"] * words)
    encode, room = translator.vocabulary.source.encode, translator.config.max_source_tokens - 1
    pieces = translator.layer.split(line, lambda text: len(encode(text)), room)
    sentences = [piece for piece in pieces if not isinstance(piece, str)]
    assert max(len(encode(sentence.attempts(False)[0].source)) for sentence in sentences) <= room
    texts = [piece if isinstance(piece, str) else piece.spans.reveal(piece.text) for piece in pieces]
    assert "".join(texts).replace(" ", "") == line.replace(" ", "")
    raw = translator.layer.split_raw(line, lambda text: len(encode(text)), room)
    assert max(len(encode(part)) for part in raw) <= room
    assert "".join(raw).replace(" ", "") == line.replace(" ", "")


def test_a_long_line_is_its_sentences_translations_joined(phrasebook_model):
    translator = Translator.load(phrasebook_model())
    sentences = SOURCES * 3
    assert translator.translate([" ".join(sentences)]) == [" ".join(translator.translate(sentences))]


def test_line_ends_are_never_generated(phrasebook_model):
    translator = Translator.load(phrasebook_model())
    tokenizer = translator.vocabulary.target
    for hypotheses in translator.engine.search([[300]] * 50, SearchSettings(sample=True, temperature=100)):
        assert not set(tokenizer.decode(hypotheses[0].ids)) & {"\n", "\r", "\0"}


@pytest.mark.slow
def test_n_best_scores_are_what_the_score_command_gives(phrasebook_model, tmp_path):
    model = f"--model={phrasebook_model()}"
    rows = [
        row.split("\t")
        for row in run("nmtflow", "translate", model, "--n-best=2", stdin=SOURCES[0]).stdout.splitlines()
    ]
    files = write_pairs(tmp_path / "x", [(SOURCES[0], rows[0][2])])
    assert [row[0] for row in rows] == ["1", "1"]
    assert float(run("nmtflow", "score", *files, model).stdout) == pytest.approx(float(rows[0][1]), abs=1e-3)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda folder: (folder / "joint.model").write_bytes(b"x"), "joint.model does not match its checksum"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is damaged"),
        (lambda folder: write_json(folder / "config.json", {"format_version": 99}), "has format 99"),
        (shutil.rmtree, "no model in"),
    ],
)
def test_a_moved_model_works_and_a_damaged_one_is_refused(phrasebook_model, tmp_path, damage, cause):
    moved = shutil.copytree(phrasebook_model(), tmp_path / "modèle déplacé")
    assert Translator.load(moved).translate(SOURCES[:9]) == Translator.load(phrasebook_model()).translate(SOURCES[:9])
    damage(moved)
    with pytest.raises(NmtflowError, match=cause):
        Translator.load(moved)


@pytest.mark.slow
def test_bad_input_gets_one_line(phrasebook_model, tmp_path):
    assert "no model in" in refusal("nmtflow", "translate", cwd=tmp_path)
    assert "line 2: not UTF-8" in refusal("nmtflow", "translate", "--model", phrasebook_model(), stdin=b"a\n\xe9\n")
    assert "beam" in refusal("nmtflow", "translate", "--beam=0")


def test_a_word_vocabulary_of_eight_scores_near_zero_as_the_sacrebleu_command_does(tmp_path):
    translator, _ = fit(tmp_path, data_of(pairs_of("train")[:500], pairs_of("dev")[:9], kind="word", size=8))
    report, output = evaluate(translator, SOURCES, REFERENCES, SearchSettings())
    write_lines(tmp_path / "reference", REFERENCES)
    printed = json.loads(run("sacrebleu", tmp_path / "reference", "-w", "2", stdin="\n".join(output) + "\n").stdout)
    assert (report["bleu"], report["signature"]) == (printed["score"], printed["signature"]) and report["bleu"] < 3


@pytest.mark.parametrize("code", ["zh_CN", "cmn", "zho", "Chinese"])
def test_a_chinese_target_gets_its_tokeniser(code):
    bleu = bleu_for(code)
    assert bleu.corpus_score(["他们今天去了图书馆"], [["他们昨天去了图书馆"]]).score > 50
    assert "tok:zh" in str(bleu.get_signature())


@pytest.mark.slow
def test_two_models_are_compared_by_paired_bootstrap(phrasebook_model, tmp_path):
    worse = shutil.copytree(phrasebook_model(), tmp_path / "worse")
    write_json(worse / "config.json", read_json(worse / "config.json") | {"max_source_tokens": 4})
    models = [f"--model={folder}" for folder in (phrasebook_model(), worse, phrasebook_model())]
    reports = json.loads(
        run("nmtflow", "evaluate", *write_pairs(tmp_path / "x", pairs_of("test")[:80]), *models).stdout
    )
    assert [report.get("differs_from_first") for report in reports] == [None, True, False]


@pytest.mark.slow
def test_a_repeated_model_option_makes_an_ensemble(phrasebook_model):
    folders = [phrasebook_model(), phrasebook_model("rnn")]
    output = run("nmtflow", "translate", *(f"--model={folder}" for folder in folders), stdin="\n".join(SOURCES[:50]))
    assert output.stdout.splitlines() == Translator.load(folders).translate(SOURCES[:50])
    assert bleu_for("fr").corpus_score(output.stdout.splitlines(), [REFERENCES[:50]]).score > 30
    with pytest.raises(NmtflowError, match="needs one vocabulary"):
        Translator.load([phrasebook_model(), CHECKOUT / "tests/stored/format-1/rnn"])
