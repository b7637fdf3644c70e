"""Downloads that continue where they stopped and are never taken for whole until verified."""

import logging
import netrc
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import xxhash
from filelock import FileLock

from nmtflow.corpus.phrasebook import pack_phrasebook
from nmtflow.corpus.settings import PHRASEBOOK, Archive
from nmtflow.errors import NmtflowError, TransientError
from nmtflow.files import remembered_sha256
from nmtflow.progress import progress

RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0)  # counted afresh whenever bytes arrive
PREPARED_PER_ARCHIVE_BYTE = 4.5  # unpacked members, clean text and ids
log = logging.getLogger(__name__)


class Downloads:
    def __init__(self, root: Path, state: Path) -> None:
        self.root, self.folder, self.hashes = root, state / "downloads", state / "hashes"
        self.mirror = os.environ.get("NMTFLOW_MIRROR", "")
        self.folder.mkdir(parents=True, exist_ok=True)

    def check_space(self, archives: Sequence[Archive]) -> None:
        missing = [archive for archive in archives if archive.is_remote and not self._at_hand(archive)]
        if size := sum(archive.size or 0 for archive in missing):
            begun = sum(path.stat().st_size for path in map(self._partial, missing) if path.exists())
            needed, free = size * (1 + PREPARED_PER_ARCHIVE_BYTE) - begun, shutil.disk_usage(self.folder).free
            message = f"Downloading {size / 1e9:.1f} GB and preparing it takes about {needed / 1e9:.1f} GB of disk"
            if needed > free:
                raise NmtflowError(f"{message}, but only {free / 1e9:.1f} GB is free in {self.folder}")
            log.info(message)

    def fetch(self, archive: Archive) -> tuple[Path, str]:
        """Where the verified archive lies, and its SHA-256. A file already on this machine is not copied."""
        if archive.url == PHRASEBOOK:
            path = pack_phrasebook(self.folder / archive.name)
        elif archive.is_remote:
            with FileLock(f"{self.kept(archive)}.lock"):
                path = self._at_hand(archive) or self._download(archive)
        else:
            path = self.root / Path(archive.url).expanduser()
        if not path.is_file():
            raise NmtflowError(f"no such archive: {path}")
        return path, self._verified(path, archive, str(path))

    def kept(self, archive: Archive) -> Path:
        key = archive.sha256 or xxhash.xxh3_64_hexdigest(archive.url.encode())
        return self.folder / f"{key[:16].lower()}-{archive.name}"

    def _partial(self, archive: Archive) -> Path:
        return Path(f"{self.kept(archive)}.part")

    def _at_hand(self, archive: Archive) -> Path | None:
        mirrored = [self.root / Path(self.mirror).expanduser() / archive.name] if self.mirror else []
        return next(filter(Path.is_file, [self.kept(archive), *mirrored]), None)

    def _verified(self, path: Path, archive: Archive, name: str) -> str:
        if archive.size and path.stat().st_size != archive.size:
            raise NmtflowError(f"{name} has {path.stat().st_size:,} bytes, not the expected {archive.size:,}")
        found = remembered_sha256(path, self.hashes)
        if archive.sha256 and found != archive.sha256.lower():
            raise NmtflowError(f"{name} has the checksum {found}, not the expected {archive.sha256}")
        return found

    def _download(self, archive: Archive) -> Path:
        if self.mirror.lower().startswith(("http://", "https://")):
            try:
                return self._download_from(httpx.URL(f"{self.mirror.rstrip('/')}/{quote(archive.name)}"), archive)
            except NmtflowError as error:
                log.warning("The mirror failed, so trying the file's home: %s", error)
        elif self.mirror and not (self.root / Path(self.mirror).expanduser()).is_dir():
            raise NmtflowError(f"NMTFLOW_MIRROR names {self.mirror}, which is neither a folder nor an http(s) address")
        return self._download_from(httpx.URL(archive.url), archive)

    def _download_from(self, url: httpx.URL, archive: Archive) -> Path:
        shown, partial = f"{url.scheme}://{url.netloc.decode()}{url.path}", self._partial(archive)  # no credentials
        partial.touch()
        failures = furthest = 0
        while True:
            try:
                _transfer(url, partial, archive, shown)
                break
            except (httpx.RequestError, TransientError) as error:
                failures = 0 if partial.stat().st_size > furthest else failures + 1
                furthest = max(furthest, partial.stat().st_size)
                if failures >= len(RETRY_SECONDS):
                    raise TransientError(
                        f"cannot download {shown} ({error}). Check the network, or put {archive.name} in a folder "
                        "and name that in NMTFLOW_MIRROR"
                    ) from None
                time.sleep(RETRY_SECONDS[failures])
        try:
            self._verified(partial, archive, shown)
        except NmtflowError:
            partial.unlink()
            raise
        return partial.replace(self.kept(archive))


def _transfer(url: httpx.URL, partial: Path, archive: Archive, shown: str) -> None:
    """Append the rest of the file. The server's version mark is kept, so two versions are never spliced."""
    have, version = partial.stat().st_size, partial.with_suffix(".version")
    mark = version.read_text() if version.exists() else ""
    headers = {"Accept-Encoding": "identity"}
    if have and (mark or archive.sha256):
        headers |= {"Range": f"bytes={have}-"} | ({} if archive.sha256 else {"If-Range": mark})
    auth = None
    with suppress(FileNotFoundError, netrc.NetrcParseError):
        auth = None if url.userinfo else httpx.NetRCAuth()
    with httpx.stream("GET", url, headers=headers, auth=auth, follow_redirects=True, timeout=30) as response:
        status, span = response.status_code, response.headers.get("Content-Range", "")
        if status == 416 and span == f"bytes */{have}":
            return
        is_encoded = _is_encoded(response, archive, shown)
        if status == 416 or (status == 206 and (is_encoded or not span.startswith(f"bytes {have}-"))):
            partial.write_bytes(b"")
            raise TransientError("the server did not send the range asked for")
        if status in (408, 429) or status >= 500:
            raise TransientError(f"HTTP {status}")
        if status not in (200, 206):
            raise NmtflowError(f"cannot download {shown}: HTTP {status} {response.reason_phrase}")
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise NmtflowError(f"{shown} answered with a web page, not the file: is a login or proxy in the way?")
        tag = response.headers.get("ETag", "W/")
        version.write_text(response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
        with partial.open("ab" if status == 206 else "wb") as file, progress(f"Downloading {archive.name}") as show:
            # A server may send less than the range asked for (RFC 9110, 15.3.7), so go by the whole file's length.
            stated = span.rpartition("/")[2] if status == 206 else response.headers.get("Content-Length", "")
            size = int(stated) if stated.isdecimal() and not is_encoded else archive.size or 0
            for chunk in response.iter_bytes() if is_encoded else response.iter_raw():
                file.write(chunk)
                show(file.tell() / max(size, file.tell()), f"{file.tell() / 1e6:,.0f} MB")
            if file.tell() < size:
                raise TransientError("only a part of the file came")


def _is_encoded(response: httpx.Response, archive: Archive, shown: str) -> bool:
    """Some servers compress although asked not to. Others say so of a file that is compressed by itself."""
    coding = response.headers.get("Content-Encoding", "identity").lower()
    if coding == "identity" or not response.is_success:
        return False
    if "gzip" in coding and archive.name.lower().endswith((".gz", ".tgz")):
        return False
    if coding not in ("gzip", "deflate"):
        raise NmtflowError(f"{shown} came with the Content-Encoding {coding}, which cannot be read")
    return True
