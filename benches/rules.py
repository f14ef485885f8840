"""A replica's peak memory while 1 MB of valid rules is validated and reloaded, again and again."""

import json
import time
from collections.abc import Callable
from functools import partial

from support import MIRROR, Api, Server, counted, memory, mirrorhook, sh, table, wait

RULES, MIRRORS, ROUNDS = 4300, 13, 6
LIMIT_MIB = 96
CONFIG_MAP = "/api/v1/namespaces/default/configmaps/rules"


def paths(rule: int) -> list[str]:
    return [f"m.test/r{rule}/{mirror}" for mirror in range(MIRRORS)]


def hosts(rule: int) -> list[str]:
    return [f"r{rule}-{mirror}.test" for mirror in range(MIRRORS)]


def as_yaml(mirrors: Callable[[int], list[str]]) -> str:
    return "rules:\n" + "".join(f"- from: r.test/{n}\n  to: [{', '.join(mirrors(n))}]\n" for n in range(RULES))


def as_json(mirrors: Callable[[int], list[str]]) -> str:
    rules = [{"from": f"r.test/{n}", "to": mirrors(n)} for n in range(RULES)]
    return json.dumps({"rules": rules}, separators=(",", ":"))


def validate(server: Server, rules: str) -> None:
    request = {"uid": "1", "operation": "UPDATE", "object": {"kind": "ConfigMap", "data": {"rules.yaml": rules}}}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    response = json.loads(Api(server.port).send("POST", "/validate-rules", json.dumps(review)))["response"]
    assert response["allowed"], response


def store(rules: str) -> None:
    Api().send("PATCH", CONFIG_MAP, json.dumps({"data": {"rules.yaml": rules}}))


def measure(name: str, rules: str, port: int) -> tuple[str, float, float, float, float]:
    store(f"mirror: {MIRROR}")
    server = mirrorhook(port, "--namespace default --config-map rules")
    seconds = []
    for round_ in range(ROUNDS):
        text = f"{rules}\n# {round_}\n"
        fingerprint = json.loads(sh("mirrorhook check -o json -", text))["hash"]
        started = time.monotonic()
        validate(server, text)
        seconds.append(time.monotonic() - started)
        store(text)
        # A second writer's rules are checked while the first one's are being loaded.
        validate(server, rules)
        wait(partial(counted, server, f'rules_info{{hash="{fingerprint}"}}'), pause=0.05)
    file, peak = memory(server.process.pid, "RssFile"), memory(server.process.pid, "VmHWM")
    server.process.kill()
    return name, len(rules) / 1e6, min(seconds), file, peak


def main() -> None:
    sh("kubectl create configmap rules")
    shapes = {
        "YAML, each `to` a path of its own": as_yaml(paths),
        "YAML, each `to` a host of its own": as_yaml(hosts),
        "JSON, each `to` a host of its own": as_json(hosts),
    }
    rows = [measure(name, rules, port) for port, (name, rules) in enumerate(shapes.items(), 8001)]
    title = f"{RULES} rules of {MIRRORS} mirrors, validated {2 * ROUNDS} times and reloaded {ROUNDS} times"
    table(title, [("rules", "MB", "one validation, s", "the binary's file, MiB", "peak RSS with it, MiB"), *rows])
    assert all(peak < LIMIT_MIB for *_, peak in rows), f"over the limit of {LIMIT_MIB} MiB"


main()
