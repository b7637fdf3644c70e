# Generated sentences for a first run offline. Its scores say nothing about translation quality.
corpus:
  synthetic: true
  archives: [{url: "generated:phrasebook.tar"}]
  train: [{path: data/raw/phrasebook/training/phrasebook}]
  dev: [{path: data/raw/phrasebook/dev/dev}]
  test: [{path: data/raw/phrasebook/dev/test}]
vocab: {size: 1000}
model: {layers: 2, size: 128, feed_forward: 256, dropout: 0.0}
train: {max_steps: 400, batch_tokens: 1024, validate_every: 100, checkpoint_every: 100, log_every: 10}
