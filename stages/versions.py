"""The version of each stage's code. A stage runs again when its version changes, and not for any other edit.

Raise a version when the same inputs give different outputs. tests/test_stage_versions.py enforces that for the data
stages. A higher version of a training stage keeps finished models, and `status` then offers `nmtflow retrain`.
"""

STAGE_VERSIONS = {
    "download": 1,
    "extract": 1,
    "clean": 1,
    "vocab": 2,
    "encode": 2,
    "bucket": 1,
    "word2vec": 1,
    "train": 1,
    "evaluate": 1,
    "publish": 1,
    "lm": 1,
    "probe": 1,
}

# Snapshots stored by 0.3.0 identify these versions by a hash. Keeping it keeps their outputs up to date.
_STORED_IDS = {
    "download=1": "0f481a388149cb95",
    "extract=1": "4bdbf96b57a39d49",
    "clean=1": "97a9951b3edf1dd4",
    "bucket=1": "8ba1db8bfef111b4",
    "word2vec=1": "41f2db9fd85da050",
}


def get_code_id(*stages: str) -> str:
    """Return the value of `code` in snapshots and run records, such as `clean=1 train=2`."""
    kinds = sorted(stage.partition("@")[0] for stage in stages)
    code_id = " ".join(f"{kind}={STAGE_VERSIONS[kind]}" for kind in kinds)
    return _STORED_IDS.get(code_id, code_id)
