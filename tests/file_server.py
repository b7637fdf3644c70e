"""A loopback HTTP server that serves bytes, and misbehaves on request."""

import gzip
import threading
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append((self.path, self.headers.get("Range")))
        fault = server.faults.pop(0) if server.faults else None
        if fault == "redirect":
            return self.answer(302, b"", Location=f"/moved/{name}")
        if fault == "html":
            return self.answer(200, b"<html>Log in</html>", **{"Content-Type": "text/html"})
        if fault == "busy" or name not in server.files:
            return self.answer(503 if fault else 404, b"")
        data = server.files[name]
        coding = {"Content-Encoding": "gzip"} if fault in ("gzip", "gzip-cut", "called-gzip") else {}
        if fault in ("gzip", "gzip-cut"):
            data = gzip.compress(data, mtime=0)
        version = f'"{sha256(data).hexdigest()}"'
        ranged = self.headers["Range"] and fault != "no-ranges" and self.headers.get("If-Range", version) == version
        start = int(self.headers["Range"][6:-1]) if ranged else 0
        end = start + 1000 if fault == "short-range" else len(data)
        span = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"} if ranged else {}
        is_cut = fault in ("cut", "gzip-cut")
        return self.answer(206 if ranged else 200, data[start:end], is_cut, ETag=version, **span, **coding)

    def answer(self, status, body, cut=False, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(files, *faults):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests = files, list(faults), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
