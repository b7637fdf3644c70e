# The graph and the defaults of version 0.2, whose projects hold no record of them. `nmtflow upgrade` reads this.
graph: |
  # The stage graph. `configure` checks params.yaml and writes, for each stage, a snapshot of its settings, of the
  # user's files and of its code. Stages depend on those, so an edit during a run cannot pass for the one used.
  stages:
    configure:
      cmd: nmtflow stage configure
      always_changed: true
      params:
        - params.yaml:
      outs: [data/settings]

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
      outs: [data/clean, reports/clean.json]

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
      outs: [models/translator, reports/history.json]
      metrics: [reports/train.json]

    evaluate:
      cmd: nmtflow stage evaluate
      deps:
        - data/settings/evaluate.json
        - data/clean
        - models/translator
        - reports/buckets.json
        - reports/clean.json
        - reports/train.json
        - reports/vocab.json
        - reports/word2vec.json
      outs: [reports/translations, reports/plots/evaluate]
      metrics: [reports/evaluate.json]

    lm:
      foreach: ${language_models}
      do:
        cmd: nmtflow stage lm@${key}
        deps: ["data/settings/lm@${key}.json", "${item.train}", "${item.dev}", "${item.test}"]
        outs: ["models/lm/${key}"]
        metrics: ["reports/lm/${key}.json"]

    probe:
      foreach: ${probes}
      do:
        cmd: nmtflow stage probe@${key}
        deps: ["data/settings/probe@${key}.json"]
        outs: ["reports/plots/probes/${key}"]
        metrics: ["reports/probes/${key}.json"]

  plots:
    - Training loss:
        x: step
        y: {reports/history.json: loss}
    - Learning rate:
        x: step
        y: {reports/history.json: learning_rate}
    - reports/plots

defaults:
  clean: {max_characters: 1000, max_ratio: 3.0, drop_duplicates: true, drop_copies: true, drop_overlap: true, 
      language_filter: false, holdout_share: 0.02, holdout_pairs: 2000}
  vocab:
    kind: bpe
    size: 8000
    symbols: []
    sample: 300000
    split_punctuation: true
    normalize_digits: false
    joint: true
  buckets: {count: 8, max_tokens: 128, edges: null}
  word2vec: {method: skipgram, size: 100, window: 5, negatives: 5, sample: 0.001, min_count: 5, epochs: 5, 
      learning_rate: 0.025, ppmi: true, threads: 1, seed: 1, max_tokens: 20000000}
  model: {cell: lstm, layers: 3, size: 256, dropout: 0.1, architecture: transformer, decoder_layers: null, 
      heads: 4, feed_forward: 512, bidirectional: true, attention: dot, own_output_rate: 0.0}
  train: {max_steps: 4000, max_minutes: null, seed: 1, optimizer: muon, learning_rate: 0.004, weight_decay: 
      0.05, schedule: linear, warmup_steps: 50, decay_share: 0.7, plateau_factor: 0.99, clip: norm, clip_at: 
      1.0, accumulate: 1, average_decay: 0.0, validate_every: 500, keep_best: false, patience: null, log_every: 
      25, checkpoint_every: 500, keep_checkpoints: 3, device: auto, precision: auto, compile: false, 
      batch_tokens: 2048, batch_sentences: null, label_smoothing: 0.1, softmax_samples: null, best_by: 
      perplexity, start_from: null, seed_embeddings: null, processes: 1, machines: 1, first_machine: 
      127.0.0.1:29500}
  evaluate: {beam: 5, length_penalty: 1.0, margin: 3.0, n_best: 1, sample: false, temperature: 1.0, top_k: 
      null, top_p: 1.0, seed: 1}
  promotion: {name: null, margin: 0.2}
  language_models:
    '*':
      stream: true
      truncation: 35
      vocab:
        kind: bpe
        size: 8000
        symbols: []
        sample: 300000
        split_punctuation: true
        normalize_digits: false
      model: {cell: lstm, layers: 2, size: 256, dropout: 0.1, tied: true, weight_dropout: 0.0, word_dropout: 
          0.0}
      training: {max_steps: 4000, max_minutes: null, seed: 1, optimizer: muon, learning_rate: 0.004, 
          weight_decay: 0.05, schedule: linear, warmup_steps: 50, decay_share: 0.7, plateau_factor: 0.99, clip: 
          norm, clip_at: 1.0, accumulate: 1, average_decay: 0.0, validate_every: 500, keep_best: false, 
          patience: null, log_every: 25, checkpoint_every: 500, keep_checkpoints: 3, device: auto, precision: 
          auto, compile: false, batch_tokens: 2048, batch_sentences: null, label_smoothing: 0.0, 
          softmax_samples: null}
  probes:
    '*':
      length: 10
      truncation: null
      batch_size: 64
      model: {cell: lstm, layers: 2, size: 256, dropout: 0.1}
      training: {max_steps: 4000, max_minutes: null, seed: 1, optimizer: muon, learning_rate: 0.004, 
          weight_decay: 0.05, schedule: linear, warmup_steps: 50, decay_share: 0.7, plateau_factor: 0.99, clip: 
          norm, clip_at: 1.0, accumulate: 1, average_decay: 0.0, validate_every: 500, keep_best: false, 
          patience: null, log_every: 25, checkpoint_every: 500, keep_checkpoints: 3, device: auto, precision: 
          auto, compile: false}
