"""Just enough of the Hub's API, on loopback, for the real client to upload and download."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "1" * 40
API = re.compile(r"/api/(?:model|space)s/([^/]+/[^/]+)(?:/(\w+)/(\w+).*)?")
FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/(\w+)/(.+)")


def compute_blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.created, self.files = {}, {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/validate-yaml":
            return self.send_reply({})
        if self.path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            if request.get("sdk") == "gradio" and request.get("hardware") != "zero-a10g":  # A free account.
                return self.send_reply({"error": "A Gradio Space on this hardware needs a paid plan."}, 402)
            hub.created.setdefault(name, request)
            hub.files.setdefault(name, {})
            return self.send_reply({"url": f"{hub.url}/{'spaces/' * (request.get('type') == 'space')}{name}"})
        name, action, _ = API.fullmatch(urlparse(self.path).path).groups()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.send_reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                hub.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        return self.send_reply({"commitUrl": f"{hub.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        match = API.fullmatch(path) or FILE.fullmatch(path)
        if not match or match[1] not in self.server.files:
            return self.send_reply({}, 404, X_Error_Code="RepoNotFound")
        name, action, revision = match.groups()[:3]
        files = self.server.files[name]
        if revision not in (None, "main", COMMIT):
            return self.send_reply({}, 404, X_Error_Code="RevisionNotFound")
        if action == "tree":
            return self.send_reply(
                [
                    {"type": "file", "path": p, "size": len(data), "oid": compute_blob_id(data)}
                    for p, data in files.items()
                ]
            )
        if action != "resolve":
            request = self.server.created[name]
            private = request.get("private") or request.get("visibility") == "private"
            return self.send_reply(
                {"id": name, "sha": COMMIT, "private": private, "siblings": [{"rfilename": p} for p in files]}
            )
        if match[4] not in files:
            return self.send_reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        return self.send_reply(files[match[4]], ETag=f'"{compute_blob_id(files[match[4]])}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET
