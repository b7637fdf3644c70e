import re

import pytest

from tests.helpers import pairs_of, refusal, run, write_pairs

PROGRESS = r"global step (\d+) learning rate 0\.5000 step-time \d+\.\d\d perplexity (\d+\.\d\d)\n"
BUCKETS = r"(?:  eval: (?:bucket \d perplexity \d+\.\d\d|empty bucket \d)\n){4}"


@pytest.mark.slow
def test_it_trains_resumes_and_decodes_with_the_scripts_flags(tmp_path):
    source, target = write_pairs(tmp_path / "text", [("Room 101.", "Salle 101."), *pairs_of("train")[:300]])
    command = ["nmtflow", "tutorial", f"--data_dir={tmp_path}", "--train-dir", tmp_path / "out", "--size=32"]
    command += ["--num_layers", "1", "--en_vocab_size=500", "--to-vocab-size=600", "--steps_per_checkpoint=10"]
    command += [f"--from_train_data={source}", f"--to_train_data={target}", "--batch_size=16", "--nouse_fp16"]
    assert "no checkpoint" in refusal(*command, "--decode")
    first, second = (re.findall(PROGRESS + BUCKETS, run(*command, f"--max_steps={n}").stdout) for n in (20, 40))
    assert [step for step, _ in first + second] == ["10", "20", "30", "40"]
    assert float(second[-1][1]) < float(first[0][1])
    words = (tmp_path / "vocab500.from").read_text().split("\n")
    lines = (tmp_path / "text.en.ids500").read_text().splitlines()
    assert words[:4] == ["_PAD", "_GO", "_EOS", "_UNK"] and len(lines) == 301
    assert [words[int(number)] for number in lines[0].split(" ")] == ["Room", "000", "."]
    assert len(run(*command, "--decode=True", stdin="We find it.\n\nHello\n").stdout.splitlines()) == 3
    assert "another size" in refusal(*command, "--size=16")


@pytest.mark.slow
def test_the_self_test_trains():
    assert "global step 30" in run("nmtflow", "tutorial", "--self_test").stdout
