# A regularized LSTM for about a million words, on a GPU. Point train, dev and test at any text files.
base: language-model
language_models:
  text:
    truncation: 70
    model: {layers: 2, size: 1024, dropout: 0.6, word_dropout: 0.1, weight_dropout: 0.5}
    training: {max_steps: 8000, batch_tokens: 4480, learning_rate: 0.003, weight_decay: 0.2, validate_every: 1000, checkpoint_every: 2000}
