# Every setting of the pipeline; nmtflow's docs/settings.md explains each.
# DVC needs `language_models` and `probes` to be here: write `{}` for none.
corpus:
  languages: [en, fr]
  synthetic: true
  archives:
  - url: generated:phrasebook.tar
    sha256: null
    size: null
    members:
    - '*'
  train:
  - path: data/raw/phrasebook/training/phrasebook
    encoding: utf-8
    columns: null
    separator: null
    header: null
    quoted: null
    weight: 1.0
    tag: null
  dev:
  - path: data/raw/phrasebook/dev/dev
    encoding: utf-8
    columns: null
    separator: null
    header: null
    quoted: null
    weight: 1.0
    tag: null
  test:
  - path: data/raw/phrasebook/dev/test
    encoding: utf-8
    columns: null
    separator: null
    header: null
    quoted: null
    weight: 1.0
    tag: null
  more_tests: {}

clean:
  max_characters: 1000
  max_ratio: 3.0
  drop_duplicates: true
  drop_copies: true
  drop_overlap: true
  drop_misaligned: true
  language_filter: false
  holdout_share: 0.02
  holdout_pairs: 2000

distillation:
  model: null
  text: []
  fine_tune: true
  minutes: null
  beam: 1
  weight: 1.0

back_translation:
  model: null
  text: []
  fine_tune: true
  minutes: null
  beam: 5
  weight: 1.0

recipe:
  minutes: null
  gflops: 900.0
  launch_microseconds: 1.0

vocab:
  kind: bpe
  size: 1000
  symbols: []
  sample: 300000
  split_punctuation: true
  normalize_digits: false
  joint: true

buckets:
  count: 8
  max_tokens: 128
  edges: null

word2vec:
  method: skipgram
  size: 100
  window: 5
  negatives: 5
  sample: 0.001
  min_count: 5
  epochs: 5
  learning_rate: 0.025
  ppmi: true
  threads: 1
  seed: 1
  max_tokens: 20000000

model:
  cell: lstm
  layers: 2
  size: 128
  dropout: 0.0
  architecture: transformer
  decoder_layers: null
  heads: 4
  feed_forward: 256
  rotary: false
  bidirectional: true
  attention: dot
  own_output_rate: 0.0

train:
  max_steps: 400
  max_minutes: null
  seed: 1
  optimizer: muon
  learning_rate: 0.004
  weight_decay: 0.05
  schedule: linear
  warmup_steps: 50
  decay_share: 0.7
  plateau_factor: 0.99
  clip: norm
  clip_at: 1.0
  accumulate: 1
  average_decay: 0.0
  validate_every: 100
  keep_best: false
  patience: null
  log_every: 10
  checkpoint_every: 100
  keep_checkpoints: 3
  device: auto
  precision: auto
  compile: auto
  retrains: 0
  batch_tokens: 1024
  batch_sentences: null
  label_smoothing: 0.1
  softmax_samples: null
  phrase_batches: 0
  phrase_share: 0.0
  swap_share: 0.0
  name_share: 0.0
  split_share: 0.0
  rehearsal_share: 0.4
  best_by: perplexity
  start_from: null
  seed_embeddings: null
  processes: 1
  machines: 1
  first_machine: 127.0.0.1:29500

glossary: null

protect: []

evaluate:
  beam: 5
  length_penalty: 1.0
  margin: 3.0
  shortlist: true
  n_best: 1
  sample: false
  temperature: 1.0
  top_k: null
  top_p: 1.0
  seed: 1

promotion:
  name: null
  margin: 0.2
  least_bleu: 5.0

language_models: {}

probes: {}
