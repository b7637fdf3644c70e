"""nmtflow is not on PyPI, so no instruction may install it by name alone."""

import json
import re
from types import SimpleNamespace

import pytest

from nmtflow.errors import get_install_command
from tests.helpers import CHECKOUT


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": "file:///my%20code", "dir_info": {"editable": True}}, "pip install --editable '/my code[s3]'"),
        ({"url": "file:///code", "dir_info": {}}, "pip install 'nmtflow[s3] @ file:///code'"),
        ({"url": "file:///n.whl", "archive_info": {}}, "pip install 'nmtflow[s3] @ file:///n.whl'"),
        (
            {"url": "https://example.org/n.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip install 'nmtflow[s3] @ git+https://example.org/n.git@abc'",
        ),
        (None, "in a checkout of nmtflow, pip install '.[s3]'"),
    ],
)
def test_install_command_names_the_origin_of_the_installation(monkeypatch, origin, expected):
    installed = SimpleNamespace(read_text={"direct_url.json": origin and json.dumps(origin)}.get)
    monkeypatch.setattr("importlib.metadata.distribution", lambda name: installed)
    assert get_install_command("s3") == expected


def test_no_document_or_message_installs_nmtflow_by_name():
    patterns = ("README.md", "docs/*.md", "nmtflow/**/*.py", "stages/**/*.py", "pipelines/**/*.py")
    by_name = re.compile(r"pip install (-\S+ )*['\"]?nmtflow(?![\w/]|(\[\S*\])? @)")
    files = [file for pattern in patterns for file in CHECKOUT.glob(pattern)]
    assert [file.name for file in files if by_name.search(file.read_text(encoding="utf-8"))] == []
