# Point train, dev and test at any text files. `dvc repro lm@text` runs only what this model needs.
base: phrasebook
language_models:
  text:
    train: data/clean/train.fr
    dev: data/clean/dev.fr
    test: data/clean/test.fr
    vocab: {size: 8000}
    model: {layers: 2, size: 256, dropout: 0.2}
    training: {max_steps: 1000}
