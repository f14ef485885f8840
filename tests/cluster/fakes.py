"""fakes.py ROLE PORT: servers that the lab lacks.

plain, failing  plain-HTTP registries that answer 200 and 503
throttling      a registry that answers 429
untrusted       a registry whose certificate nobody trusts
webhook         a mutating webhook that changes a label on every Pod
"""

import base64
import json
import os
import ssl
import subprocess
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROLE, PORT = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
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
