"""As much of Hugging Face's interface as downloading a model takes, on loopback."""

import json
import threading
from contextlib import contextmanager
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPOSITORY = "someone/tiny"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append(path)
        _, known, rest = path.partition(f"/{REPOSITORY}")
        if not known:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        kind, revision, name = [*rest.split("/")[1:], "", "", ""][:3]
        commit = list(self.server.commits)[-1] if revision in ("", "main") else revision
        if commit not in self.server.commits:
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = {file.name: file.read_bytes() for file in self.server.commits[commit].iterdir()}
        if kind == "resolve":
            return self.answer(200, files[name], {"X-Repo-Commit": commit, "ETag": _tag(files[name])})
        tree = [{"type": "file", "path": name, "oid": _tag(data), "size": len(data)} for name, data in files.items()]
        about = {"id": REPOSITORY, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.answer(200, json.dumps(tree if kind == "tree" else about).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _tag(data):
    return sha1(data).hexdigest()


@contextmanager
def hub(commits):
    """`commits` maps each commit to a folder; the last is the main branch."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits = commits
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
