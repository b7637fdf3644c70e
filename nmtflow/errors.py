import json
import shlex
from importlib.util import find_spec


class NmtflowError(Exception):
    """A fault that the user can mend. The command line prints it as one line, without a traceback."""


class TransientError(NmtflowError):
    """A fault that may pass by itself, such as a network failure."""

    EXIT_CODE = 75  # EX_TEMPFAIL


def require(package: str, extra: str = "pretrained") -> None:
    """Raise an error with the command that installs `extra` if `package` is missing."""
    if not find_spec(package):
        raise NmtflowError(f"the package {package} is not installed: {get_install_command(extra)}")


def get_install_command(extra: str) -> str:
    """nmtflow is not on PyPI, so name the directory or URL that pip recorded (PEP 610)."""
    from importlib.metadata import distribution
    from urllib.parse import unquote, urlsplit

    origin = json.loads(distribution("nmtflow").read_text("direct_url.json") or "{}")
    if not origin:
        return f"in a checkout of nmtflow, pip install '.[{extra}]'"
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return "pip install --editable " + shlex.quote(f"{unquote(urlsplit(url).path)}[{extra}]")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return "pip install " + shlex.quote(f"nmtflow[{extra}] @ {url}")
