"""What the benchmarks share. They run inside the lab, which ends whatever they start."""

import base64
import http.client
import json
import os
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HERE = Path(__file__).parent
LAB = Path(os.environ["LAB_DIR"])
NODE = "10.42.0.1"
MIRROR = "mirror.test:5000"
ORIGINALS = "mirrorhook.io/original-images"
CERTIFICATE, KEY = f"{LAB}/tls.crt", f"{LAB}/tls.key"


def sh(script: str, stdin: str = "") -> str:
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def wait(holds: Callable[[], object], limit: float = 120, pause: float = 0.005) -> float:
    started = time.monotonic()
    while not holds():
        assert time.monotonic() - started < limit, "timed out"
        time.sleep(pause)
    return time.monotonic() - started


def timed(command: str, stdin: str = "") -> tuple[float, float, str]:
    """Seconds, peak MiB of the largest process, and output."""
    output = sh(f"/usr/bin/time -q -f '%e %M' -o {LAB}/time {command}", stdin)
    seconds, kib = (LAB / "time").read_text().split()
    return float(seconds), int(kib) / 1024, output


def memory(pid: int, field: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def table(title: str, rows: Iterable[Iterable[object]]) -> None:
    header, *body = [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *body)]
    print(f"\n{title}\n", *lines, sep="\n", flush=True)


class Api:
    """One kept-alive connection."""

    def __init__(self, port: int = 6443) -> None:
        tls = ssl.create_default_context(cafile=LAB / "ca.crt")
        tls.load_cert_chain(CERTIFICATE, KEY)
        self.connection = http.client.HTTPSConnection(NODE, port, context=tls)

    def send(self, method: str, path: str, body: str | None = None) -> bytes:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self.connection.request(method, path, body and body.encode(), {"Content-Type": kind})
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status < 300, answer
        return answer

    def create(self, path: str, body: Json) -> Json:
        return dict(json.loads(self.send("POST", path, json.dumps(body))))


class Server:
    def __init__(self, port: int, path: str, command: str) -> None:
        self.port, self.path, self.url = port, path, f"https://{NODE}:{port}{path}"
        with open(LAB / f"log/{port}.log", "w") as log:
            self.process = subprocess.Popen(command.split(), stdout=log, stderr=log)
        wait(lambda: socket.socket().connect_ex((NODE, port)) == 0)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")")[-1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mirrorhook(port: int, flags: str = f"--mirror {MIRROR}") -> Server:
    tls = f"--tls-cert {CERTIFICATE} --tls-key {KEY}"
    return Server(port, "/mutate", f"mirrorhook serve --listen {port} --admin-listen {port + 1000} {tls} {flags}")


def counted(server: Server, series: str) -> int:
    """The sum of the series whose text starts with `mirrorhook_` and then this."""
    connection = http.client.HTTPConnection(NODE, server.port + 1000)
    connection.request("GET", "/metrics")
    lines = connection.getresponse().read().decode().splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith(f"mirrorhook_{series}"))


def contenders() -> dict[str, Server]:
    # OPA reloads whenever a file beside its certificate is written.
    sh(f"mkdir {LAB}/opa; cp {CERTIFICATE} {KEY} {LAB}/opa")
    opa = f"--tls-cert-file={LAB}/opa/tls.crt --tls-private-key-file={LAB}/opa/tls.key --log-level=error"
    return {
        "limit": Server(8001, "/mutate", f"{os.environ['LIMIT']} {NODE}:8001 {CERTIFICATE} {KEY}"),
        "mirrorhook": mirrorhook(8002),
        "OPA": Server(8003, "/", f"opa run -s --addr=https://{NODE}:8003 {opa} --skip-version-check {HERE}/peer.rego"),
    }


def review() -> Json:
    return dict(json.loads((HERE / "review.json").read_text()))


def sample_pod() -> Json:
    pod: Json = review()["request"]["object"]
    del pod["metadata"]["ownerReferences"], pod["metadata"]["managedFields"]
    pod["spec"]["schedulerName"] = "none"
    return pod


def assert_rewritten(before: Json, images: list[str], originals: str) -> None:
    written = {container["name"]: container["image"] for container in before["spec"]["containers"]}
    assert images == [f"{MIRROR}/{image}" for image in written.values()], images
    assert json.loads(originals) == written, originals


def prepare(server: Server, body: Json, must_patch: bool = True) -> str:
    """Checks the answer, and returns the command that sends this review over 16 connections."""
    text = json.dumps(body, separators=(",", ":"))
    response = json.loads(Api(server.port).send("POST", server.path, text))["response"]
    assert response["allowed"] and response["uid"] == body["request"]["uid"]
    if must_patch:
        *images, originals = [operation["value"] for operation in json.loads(base64.b64decode(response["patch"]))]
        assert_rewritten(body["request"]["object"], images, originals)
    file = LAB / f"review-{len(text)}.json"
    file.write_text(text)
    return f"h2load --h1 -c16 -H content-type:application/json -d {file} {server.url}"


def register(name: str, server: Server, selectors: Json) -> None:
    webhook = {
        "name": "bench.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": server.url, "caBundle": sh(f"base64 -w0 {LAB}/ca.crt")},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["pods"]}
        ],
    }
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    Api().create(path, {"metadata": {"name": f"bench-{name.lower()}"}, "webhooks": [webhook | selectors]})
