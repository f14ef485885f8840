"""Servers that the lab lacks.

fakes.py STATUS PORT   a plain-HTTP registry that answers every GET with STATUS
fakes.py webhook PORT  a mutating webhook that changes a label on every Pod
"""

import base64
import json
import os
import ssl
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
        self.answer(int(ROLE), {})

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
if ROLE == "webhook":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*(os.path.join(os.environ["LAB_DIR"], name) for name in ("tls.crt", "tls.key")))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
