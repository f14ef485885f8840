"""fakes.py ROLE PORT: servers that the lab lacks.

plain, failing  plain-HTTP registries that answer 200 and 503
throttling      a registry that answers 429
untrusted       a registry whose certificate nobody trusts
gate            the mirror, but down until a pull comes, which it holds until $LAB_DIR/gate-open exists
webhook         a mutating webhook that changes a label on every Pod
"""

import base64
import json
import os
import ssl
import subprocess
import sys
import time
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROLE, PORT = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def gate(self):
        if self.path == "/v2/":
            return self.answer(200 if os.path.exists("gate-reached") else 503, {})
        with open("gate-reached", "w"):
            pass
        while not os.path.exists("gate-open"):
            time.sleep(0.1)
        onward = urllib.request.Request(
            f"https://mirror.test:5000{self.path}", headers={"Accept": self.headers["Accept"]}
        )
        with urllib.request.urlopen(onward, context=ssl.create_default_context(cafile="ca.crt")) as response:
            self.send_response(200)
            for name in ("Content-Type", "Content-Length", "Docker-Content-Digest"):
                self.send_header(name, response.headers[name])
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(response.read())

    def do_GET(self):
        if ROLE == "gate":
            return self.gate()
        self.answer({"failing": 503, "throttling": 429}.get(ROLE, 200), {})

    do_HEAD = do_GET

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = [{"op": "add", "path": "/metadata/labels/second", "value": uuid.uuid4().hex}]
        review["response"] = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }
        self.answer(200, review)


server = ThreadingHTTPServer(("10.42.0.1", int(PORT)), Handler)
if ROLE not in ("plain", "failing"):
    os.chdir(os.environ["LAB_DIR"])
    name = "untrusted" if ROLE == "untrusted" else "tls"
    if ROLE == "untrusted":
        request = "openssl req -x509 -nodes -subj /CN=x -addext subjectAltName=DNS:mirror.test"
        subprocess.run([*request.split(), "-keyout", f"{name}.key", "-out", f"{name}.crt"], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{name}.crt", f"{name}.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
