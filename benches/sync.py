"""`sync --save` by the number of images, and `sync --watch` on 10,000 Pods. There is no kubelet."""

import hashlib
import http.server
import json
import os
import statistics
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support import LAB, MIRROR, Api, Json, memory, sample_pod, sh, table, timed, wait

SCALE = float(os.environ.get("SCALE", "1"))
SAVED, PODS, IMAGES, WORKERS = int(2_000 * SCALE), int(10_000 * SCALE), int(500 * SCALE), 4
SOURCE, ADMIN = "127.0.0.1:8100", "127.0.0.1:8101"
OCI = "application/vnd.oci.image"
PATH = "/api/v1/namespaces/default/pods"

contents: dict[str, bytes] = {}
requests: Counter[str] = Counter()


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def store(content: bytes, media_type: str) -> Json:
    contents[digest(content)] = content
    return {"mediaType": f"{OCI}.{media_type}", "digest": digest(content), "size": len(content)}


def publish(tag: str) -> str:
    """An image with a shared layer and a config of its own."""
    config = store(json.dumps({"os": "linux", "architecture": "amd64", "author": tag}).encode(), "config.v1+json")
    layers = [store(b"base" * 1000, "layer.v1.tar")]
    manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "config": config, "layers": layers}
    contents[tag] = json.dumps(manifest).encode()
    store(contents[tag], "manifest.v1+json")
    return f"{SOURCE}/app:{tag}"


class Upstream(http.server.BaseHTTPRequestHandler):
    """A registry of one repository that counts its requests."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self) -> None:
        *_, kind, name = self.path.split("/")
        requests[f"{self.command} {kind}"] += 1
        body = contents.get(name, b"") if kind != "referrers" else b""
        self.send_response_only(200 if body else 404)
        self.send_header("Docker-Content-Digest", digest(body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD


class UpstreamServer(http.server.ThreadingHTTPServer):
    request_queue_size = 128


def save(images: list[str]) -> None:
    rows: list[list[object]] = []
    times = []
    for count in (SAVED // 10, SAVED):
        command = f"mirrorhook sync --plain-http {SOURCE} --save {LAB}/saved-{count} -f -"
        seconds, peak, output = timed(command, "\n".join(images[:count]))
        assert f"{count} copied" in output
        assert len(json.loads((LAB / f"saved-{count}/index.json").read_text())["manifests"]) == count
        times.append(seconds)
        rows.append([count, seconds, seconds / times[0], peak])
    table("sync --save", [["images", "s", "times the first", "peak MiB"], *rows])


def pod(name: str, images: list[str], offset: int) -> str:
    body = sample_pod()
    body["metadata"]["name"] = name
    for index, container in enumerate(body["spec"]["containers"]):
        container["image"] = images[(offset + index) % len(images)]
    return json.dumps(body)


def create_pods(images: list[str]) -> None:
    def create_share(worker: int) -> None:
        api = Api()
        for index in range(worker, PODS, WORKERS):
            api.send("POST", PATH, pod(f"p{index}", images, index))

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(create_share, range(WORKERS)))


def results(status: str) -> int:
    series = f'mirrorhook_sync_results_total{{status="{status}"}}'
    lines = sh(f"curl -s http://{ADMIN}/metrics || true").splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith(series))


def seconds_to_copy(tag: str) -> float:
    Api().send("POST", PATH, pod(tag, [publish(tag)], 0))
    link = LAB / f"mirror/docker/registry/v2/repositories/app/_manifests/tags/{tag}/current/link"
    return wait(link.exists)


def watch(images: list[str]) -> None:
    sh("kubectl label namespace default mirrorhook.io/mode=rewrite")
    (LAB / "rules.yaml").write_text(f"rules: [{{from: '{SOURCE}', to: '{MIRROR}'}}]")
    flags = f"--rules {LAB}/rules.yaml --plain-http {SOURCE} --ca-file {LAB}/ca.crt --admin-listen {ADMIN}"
    create_pods(images)
    with open(LAB / "log/watcher.log", "w") as log:
        watcher = subprocess.Popen(f"mirrorhook sync --cluster --watch --interval 10s {flags}".split(), stderr=log)
    filled = wait(lambda: results("copied") >= IMAGES, limit=300, pause=0.5)

    # The interval is short, so that the hourly check comes at once. Twice the number covers every image.
    requests.clear()
    before = results("present")
    wait(lambda: results("present") >= before + 2 * IMAGES, limit=300, pause=0.5)
    checks, seen = results("present") - before, requests.copy()
    latency = statistics.median(seconds_to_copy(f"new{index}") for index in range(5))
    assert results("failed") == 0
    rows: list[list[object]] = [
        [f"{IMAGES} images copied to an empty mirror, s", filled],
        [f"manifest GETs upstream in {checks} checks of unchanged images", seen["GET manifests"]],
        ["other requests upstream for one check", seen.total() / checks],
        ["from a new Pod to its image's tag on the mirror, median s", latency],
        ["peak RSS since its start, MiB", memory(watcher.pid, "VmHWM")],
    ]
    table(f"sync --watch: {PODS} Pods", [["figure", "value"], *rows])


def main() -> None:
    server = UpstreamServer(("127.0.0.1", int(SOURCE.split(":")[1])), Upstream)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    images = [publish(str(index)) for index in range(SAVED)]
    save(images)
    watch(images[:IMAGES])


main()
