# The recipe of TensorFlow's translate.py. It never stopped; 340,000 steps are about one pass over giga-fren.
base: wmt15
vocab: {kind: word, joint: false, normalize_digits: true, sample: 1000000}
buckets: {edges: [[5, 10], [10, 15], [20, 25], [40, 50]]}
model: {architecture: tutorial, cell: gru, layers: 3, size: 1024, dropout: 0.0, bidirectional: false, attention: additive}
train:
  max_steps: 340000
  batch_sentences: 64
  optimizer: sgd
  learning_rate: 0.5
  schedule: plateau
  plateau_factor: 0.99
  clip_at: 5.0
  label_smoothing: 0.0
  softmax_samples: 512
  validate_every: 200
evaluate: {beam: 1}
