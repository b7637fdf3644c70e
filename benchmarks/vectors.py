"""`nmtflow vectors train` against gensim's `corpus_file` mode, on the text of the GCIDE dictionary."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import WORK, find, measure, peer_program, spread
from nmtflow import WordVectors
from nmtflow.corpus.lines import read_lines
from nmtflow.files import write_lines
from nmtflow.vectors.word_tests import evaluate_vectors

GENSIM = """
import json, sys, time
from gensim.models import Word2Vec
text, out, s = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
skipgram = s["method"] == "skipgram"
model = Word2Vec(vector_size=s["size"], negative=s["negatives"], sg=skipgram, workers=s["threads"], seed=s["seed"])
model.build_vocab(corpus_file=text)
start = time.perf_counter()
model.train(corpus_file=text, total_words=model.corpus_total_words, epochs=s["epochs"])
print(json.dumps({"training_seconds": round(time.perf_counter() - start, 2)}))
model.wv.save_word2vec_format(out)
"""
QUERIES = {
    "neighbors king": "vectors.most_similar('king')",
    "analogy man king woman": "vectors.most_similar(['king', 'woman'], ['man'])",
    "evaluate {0} {1}": "vectors.evaluate_word_analogies('{0}'); vectors.evaluate_word_pairs('{1}')",
}
GENSIM_LOAD = "import sys, gensim; vectors = gensim.models.KeyedVectors.load_word2vec_format(sys.argv[1]); "
USUAL = {"size": 100, "negatives": 5, "method": "skipgram", "threads": 2, "epochs": 5, "seed": 1}
UNTUNED = [{"size": 300}, {"negatives": 15}, {"method": "cbow", "epochs": 5}, {"threads": 1}]
TESTS = {"questions-words.txt": "accuracy", "EN-WS-353-ALL.txt": "spearman", "EN-SIMLEX-999.txt": "spearman"}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    lines, out = read_lines(find(data, "gcide.txt.gz")), WORK / "vectors.vec"
    for name, text in {"gcide": lines, "one-line": [" ".join(lines)], "tenfold": lines * 10}.items():
        write_lines(WORK / f"{name}.txt", text)

    def train(who: str, text: str, settings: dict[str, Any]) -> dict[str, float]:
        ours = [
            "nmtflow",
            "vectors",
            "train",
            f"{text}.txt",
            "--out",
            out,
            *(f"--set={k}={v}" for k, v in settings.items()),
        ]
        theirs = [peer_program("python"), "-c", GENSIM, f"{text}.txt", out, json.dumps(settings)]
        result = measure(ours if who == "nmtflow" else theirs, WORK)
        seconds = json.loads(result.log[result.log.index("{") : result.log.rindex("}") + 1])["training_seconds"]
        return {"training_seconds": seconds, "seconds": result.seconds, "heap_mb": result.peak_heap_mb}

    results: dict[str, list[dict[str, float]]] = {"gensim": [], "nmtflow": []}
    for seed in range(1, runs + 1):
        for who, rows in results.items():
            timing, vectors = train(who, "gcide", USUAL | {"seed": seed}), WordVectors.load(out)
            rows.append(
                timing | {test: evaluate_vectors(vectors, find(data, test))[score] for test, score in TESTS.items()}
            )
    for who, rows in results.items():
        yield who, {name: spread(row[name] for row in rows) for name in rows[0]}
    tests = [find(data, test) for test in TESTS]
    for query, code in QUERIES.items():
        verb, *words = query.split()
        ours = ["nmtflow", "vectors", verb, out, *(word.format(*tests) for word in words)]
        theirs = [peer_program("python"), "-c", GENSIM_LOAD + code.format(*tests), out]
        for who, command in (("nmtflow", ours), ("gensim", theirs)):
            timings = [measure(command, WORK) for _ in range(runs)]
            yield f"{verb}, {who}", spread(timing.seconds for timing in timings) | {"peak_mb": timings[-1].peak_mb}
    for text, change in [*(("gcide", change) for change in UNTUNED), ("one-line", {})]:
        yield f"{text} {change}", {who: train(who, text, USUAL | {"epochs": 1} | change) for who in results}
    for text in ("gcide", "tenfold"):
        yield (
            f"{text}, one epoch",
            train("nmtflow", text, USUAL | {"epochs": 1, "min_count": 50 if text == "tenfold" else 5}),
        )
