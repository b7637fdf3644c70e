# The stage graph. `configure` checks params.yaml and writes, for each stage, a snapshot of its settings, of the
# user's files and of its code. Stages depend on those, so an edit during a run cannot pass for the one used.
# DVC deletes a stage's outputs before running it, except those that persist: a finished model stays until the next.
stages:
  configure:
    cmd: nmtflow stage configure
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/settings: {persist: true}

  download:
    cmd: nmtflow stage download
    deps: [data/settings/download.json]
    outs: [data/downloads.json]

  extract:
    cmd: nmtflow stage extract
    deps: [data/settings/extract.json, data/downloads.json]
    outs: [data/raw]

  clean:
    cmd: nmtflow stage clean
    deps: [data/settings/clean.json, data/raw]
    outs: [data/clean, reports/clean.json, reports/dropped.jsonl.zst]

  vocab:
    cmd: nmtflow stage vocab
    deps: [data/settings/vocab.json, data/clean]
    outs: [data/vocab, reports/vocab.json]

  encode:
    cmd: nmtflow stage encode
    deps: [data/settings/encode.json, data/clean, data/vocab]
    outs: [data/ids]

  bucket:
    cmd: nmtflow stage bucket
    deps: [data/settings/bucket.json, data/ids, reports/clean.json]
    outs: [data/buckets, reports/buckets.json, reports/plots/buckets]

  word2vec:
    cmd: nmtflow stage word2vec
    deps: [data/settings/word2vec.json, data/ids, data/vocab]
    outs: [models/vectors, data/seeds, reports/word2vec.json, reports/plots/vectors]

  train:
    cmd: nmtflow stage train
    deps: [data/settings/train.json, data/clean, data/vocab, data/ids, data/buckets, data/seeds]
    outs:
      - models/translator: {persist: true}
      - models/records/train.json: {persist: true}
      - data/held_out: {persist: true}
      - reports/history.json: {persist: true}
    metrics:
      - reports/train.json: {persist: true}

  evaluate:
    cmd: nmtflow stage evaluate
    deps:
      - data/settings/evaluate.json
      - data/clean
      - data/held_out
      - models/translator
      - reports/buckets.json
      - reports/clean.json
      - reports/history.json
      - reports/train.json
    outs:
      - reports/comparison.json
      - reports/plots/evaluate
      - reports/review.html
      - reports/samples.json
      - reports/translations
      - reports/verdict.txt
    metrics: [reports/evaluate.json]

  publish:
    cmd: nmtflow stage publish
    deps:
      - data/settings/publish.json
      - models/translator
      - reports/buckets.json
      - reports/clean.json
      - reports/evaluate.json
      - reports/review.html
      - reports/samples.json
      - reports/train.json
      - reports/verdict.txt
      - reports/vocab.json
      - reports/word2vec.json

  lm:
    foreach: ${language_models}
    do:
      cmd: nmtflow stage lm@${key}
      deps: ["data/settings/lm@${key}.json", "${item.train}", "${item.dev}", "${item.test}"]
      outs:
        - models/lm/${key}: {persist: true}
        - models/records/lm@${key}.json: {persist: true}
      metrics:
        - reports/lm/${key}.json: {persist: true}

  probe:
    foreach: ${probes}
    do:
      cmd: nmtflow stage probe@${key}
      deps: ["data/settings/probe@${key}.json"]
      outs:
        - reports/plots/probes/${key}: {persist: true}
        - models/records/probe@${key}.json: {persist: true}
      metrics:
        - reports/probes/${key}.json: {persist: true}

plots:
  - Training loss:
      x: step
      y: {reports/history.json: loss}
  - Learning rate:
      x: step
      y: {reports/history.json: learning_rate}
  - reports/plots
