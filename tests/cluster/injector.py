"""injector.py PORT: a mutating webhook that adds a sidecar to each Pod."""

import base64
import json
import os
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

PATCH = [{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "quay.io/sidecar:1"}}]


class Injector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = base64.b64encode(json.dumps(PATCH).encode()).decode()
        uid = review.pop("request")["uid"]
        review["response"] = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": patch}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


os.chdir(os.environ["LAB_DIR"])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.crt", "tls.key")
server = HTTPServer(("10.42.0.1", int(sys.argv[1])), Injector)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
