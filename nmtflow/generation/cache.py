"""Names the directories that hold teachers, backward models and their translations."""

from pathlib import Path
from typing import Any

from nmtflow.corpus.lines import get_text_checksum
from nmtflow.files import fingerprint


def get_cache_directory(store: Path, *key: Any) -> Path:
    """Return the directory for `key`: JSON values and text files, which count by their uncompressed content.

    0.3.0 hashed the compressed bytes, which depend on the version of libzstd. Such a directory is used if it exists.
    """
    by_stored_bytes = store / fingerprint(*key)
    return by_stored_bytes if by_stored_bytes.exists() else store / fingerprint(*_replace_files_by_checksums(key))


def _replace_files_by_checksums(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_replace_files_by_checksums(item) for item in value]
    return [get_text_checksum(value)] if isinstance(value, Path) else value
