"""A stand-in for the hub on loopback, which answers the real client."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?/?")
_FILE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class Hub:
    def __init__(self):
        self.commits, self.heads, self.gated, self.garbled = {}, {}, set(), set()
        self.held = threading.Lock()  # while it is held, no large file is sent
        self.requests = []  # method, path and user agent

    def publish(self, repository, files):
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.commits[commit], self.heads[repository] = files, commit
        return commit

    def downloads(self):
        return [
            path.split("/", 5)[5]
            for verb, path, _ in self.requests
            if verb == "GET" and "/resolve/" in path
        ]

    def answer(self, path):
        api, file = _API.fullmatch(path), _FILE.fullmatch(path)
        repository, revision = (api[1], api[3]) if api else (file[1], file[2]) if file else ("", "")
        if repository not in self.heads:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        commit = revision if revision in self.commits else self.heads[repository]
        files = self.commits[commit]
        if api and api[2] == "tree":
            return 200, {}, json.dumps([_listed(*item) for item in files.items()]).encode()
        if api:
            info = {"id": repository, "sha": commit, "cardData": {"license": "apache-2.0"}}
            return (
                200,
                {},
                json.dumps(info | {"gated": repository in self.gated and "manual"}).encode(),
            )
        if repository in self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        data = files[file[3]]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        return 200, headers, data[::-1] if file[3] in self.garbled else data


def _listed(name, data):
    entry = {"type": "file", "path": name, "size": len(data)}
    entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    if name.endswith((".safetensors", ".gguf")):
        entry["lfs"] = {
            "oid": hashlib.sha256(data).hexdigest(),
            "size": len(data),
            "pointerSize": 1,
        }
    return entry


@contextmanager
def serving(home):
    """Gives the hub. Its `env` points the client at it, with `home` as the client's own."""
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            hub.requests.append((self.command, path, self.headers["User-Agent"]))
            status, headers, body = hub.answer(path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET" and path.endswith(".safetensors"):
                with hub.held:
                    pass
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        hub.env |= {
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": "",
            "HF_HUB_OFFLINE": "0",
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
