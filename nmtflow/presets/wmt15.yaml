# giga-fren, with a Transformer of the base size. Meant for a GPU.
corpus:
  archives:
    - url: https://www.statmt.org/wmt10/training-giga-fren.tar
      size: 2595102720
      sha256: 3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a
      members: ["giga-fren.release2*.en.gz", "giga-fren.release2*.fr.gz"]
    - url: https://data.statmt.org/wmt19/translation-task/dev.tgz
      size: 38654961
      sha256: 7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7
      members: ["dev/newstest2013.en", "dev/newstest2013.fr", "dev/newstest2014-fren-ref.en.sgm", "dev/newstest2014-fren-src.fr.sgm"]
  train: [{path: data/raw/training-giga-fren}]
  dev: [{path: data/raw/dev/dev/newstest2013}]
  test: [{path: data/raw/dev/dev/newstest2014-fren}]
vocab: {size: 40000}
buckets: {count: 16}
model: {layers: 6, size: 512, heads: 8, feed_forward: 2048, dropout: 0.1}
train:
  max_steps: 100000
  batch_tokens: 25000
  learning_rate: 0.001
  warmup_steps: 1000
  decay_share: 0.3
  validate_every: 2000
  checkpoint_every: 2000
  log_every: 100
