"""The worst that clients can do within the stated limits. It fails if a replica passes 192 MiB or stalls."""

import json
import socket
import ssl
import time

from support import LAB, NODE, Api, Json, Server, counted, memory, mirrorhook, review, table, wait

TLS = ssl.create_default_context(cafile=LAB / "ca.crt")


def send_and_forget(server: Server, body: str) -> ssl.SSLSocket:
    connection = TLS.wrap_socket(socket.create_connection((NODE, server.port)), server_hostname=NODE)
    connection.sendall(f"POST /mutate HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def with_containers(names: list[str], image: str) -> Json:
    body = review()
    body["request"]["object"]["spec"]["containers"] = [{"name": name, "image": image} for name in names]
    return body


def failing_update(names: list[str], failures: int, secrets: int) -> Json:
    body = with_containers(names, "quay.io/a")
    pod = body["request"]["object"]
    waiting = {"reason": "ErrImagePull", "message": '"quay.io/a"'}
    pod["status"] = {"containerStatuses": [{"name": name, "state": {"waiting": waiting}} for name in names]}
    pod["spec"]["imagePullSecrets"] = [{"name": f"s{n}"} for n in range(secrets)]
    body["request"] |= {"operation": "UPDATE", "oldObject": json.loads(json.dumps(pod))}
    failed = {name: ["quay.io/a"] * failures for name in names}
    pod["metadata"]["annotations"] = {"mirrorhook.io/failed-images": json.dumps(failed, separators=(",", ":"))}
    return body


def milliseconds(server: Server, body: Json) -> float:
    text, started = json.dumps(body), time.monotonic()
    assert json.loads(Api(server.port).send("POST", "/mutate", text))["response"]["allowed"]
    return (time.monotonic() - started) * 1000


def main() -> None:
    server = mirrorhook(8001)
    many = [f"c{n}" for n in range(10_000)]
    updates = {
        "1,000 containers of one name, and 20,000 failures": failing_update(["c"] * 1000, 20_000, 0),
        "10,000 failing containers, and 10,000 pull Secrets": failing_update(many, 1, 10_000),
    }
    rows = [(f"an UPDATE with {what}, ms", milliseconds(server, body)) for what, body in updates.items()]
    assert all(took < 250 for _, took in rows), rows

    large = json.dumps(with_containers(many, f"quay.io/{'a' * 200}:{'t' * 128}@sha512:{'f' * 128}"))
    unread = [send_and_forget(server, large) for _ in range(40)]
    wait(lambda: counted(server, "admission_duration_seconds_count") == len(updates) + len(unread))
    rows.append(("an ordinary review beside 40 large answers that nobody reads, ms", milliseconds(server, review())))
    rows.append(("peak memory, MiB", memory(server.process.pid, "VmHWM")))
    table("At the limits", [("figure", "value"), *rows])
    assert rows[-1][1] < 192


main()
