# All of WMT14's English-French training data.
base: wmt15
corpus:
  archives:
    - url: https://www.statmt.org/wmt10/training-giga-fren.tar
      size: 2595102720
      sha256: 3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a
      members: ["giga-fren.release2*.en.gz", "giga-fren.release2*.fr.gz"]
    - url: https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz
      size: 657632379
      sha256: 0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7
      members: ["training/europarl-v7.fr-en.en", "training/europarl-v7.fr-en.fr"]
    - url: https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz
      size: 918311367
      sha256: c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5
      members: ["commoncrawl.fr-en.en", "commoncrawl.fr-en.fr"]
    - url: https://www.statmt.org/wmt13/training-parallel-un.tgz
      size: 2365634246
      sha256: 29141b5c1eba149a94f7a59d3b1a834b2e47fe0f8758d68dcd77a3d3f497ee47
      members: ["un/undoc.2000.fr-en.en", "un/undoc.2000.fr-en.fr"]
    - url: https://www.statmt.org/wmt14/training-parallel-nc-v9.tgz
      size: 80418416
      sha256: cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485
      members: ["training/news-commentary-v9.fr-en.en", "training/news-commentary-v9.fr-en.fr"]
    - url: https://data.statmt.org/wmt19/translation-task/dev.tgz
      size: 38654961
      sha256: 7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7
      members: ["dev/newstest2013.en", "dev/newstest2013.fr", "dev/newstest2014-fren-ref.en.sgm", "dev/newstest2014-fren-src.fr.sgm"]
  train:
    - path: data/raw/training-giga-fren
    - path: data/raw/training-parallel-europarl-v7
    - path: data/raw/training-parallel-commoncrawl
    - path: data/raw/training-parallel-un
    - path: data/raw/training-parallel-nc-v9
train: {max_steps: 200000}
