"""The times that the manual promises, on the chart's replicas and a real kubelet. It fails if one is not kept."""

import json
import re
from collections.abc import Callable

from support import LAB, MIRROR, Api, Json, sh, table, timed, wait

MIRROR2 = "mirror2.test:5001"
PODS = "/api/v1/namespaces/default/pods"
API = Api()
rows: list[tuple[str, float, int]] = []


def hold(what: str, promised: int, holds: Callable[[], object]) -> None:
    rows.append((what, wait(holds, pause=0.05), promised))


def pod(name: str, image: str) -> Json:
    return {"metadata": {"name": name}, "spec": {"containers": [{"name": "app", "image": image}]}}


def stored(name: str) -> str:
    return API.send("GET", f"{PODS}/{name}").decode()


def image_of(name: str) -> str:
    return str(json.loads(stored(name))["spec"]["containers"][0]["image"])


def admitted(image: str) -> str:
    return str(API.create(f"{PODS}?dryRun=All", pod("dry", image))["spec"]["containers"][0]["image"])


def set_rules(rules: str) -> None:
    API.send(
        "PATCH", "/api/v1/namespaces/kube-system/configmaps/mirrorhook", json.dumps({"data": {"rules.yaml": rules}})
    )


def install() -> None:
    path = "/api/v1/namespaces/kube-system/pods"
    API.create(path, pod("first", "k8s.gcr.io/first:1"))
    wait(lambda: re.search(b"ErrImagePull|ImagePullBackOff", API.send("GET", f"{path}/first")))
    seconds, _, _ = timed(f"mirrorhook install --mirror {MIRROR} --ca-file {LAB}/ca.crt --yes")
    assert b'"running"' in API.send("GET", f"{path}/first")
    rows.append(("`install`, until a stuck Pod runs", seconds, 30))


def healing() -> None:
    API.create(PODS, pod("stuck", "quay.io/stuck:1"))
    wait(lambda: re.search("ErrImagePull|ImagePullBackOff", stored("stuck")))
    sh("kubectl label namespace default mirrorhook.io/mode=rewrite")
    hold("a stuck Pod runs, from its namespace's label", 10, lambda: '"running"' in stored("stuck"))

    set_rules(f"rules: [{{from: quay.io, to: [{MIRROR}/one, {MIRROR}/two, {MIRROR2}/three]}}]")
    hold("an edit of the rules is in force", 2, lambda: "/one/" in admitted("quay.io/a"))
    API.create(PODS, pod("walker", "quay.io/walk:1"))
    first = wait(lambda: "/one/" not in image_of("walker"), pause=0.05)
    hold("a further move", 4, lambda: "/three/" in image_of("walker"))
    total = first + rows[-1][1] + wait(lambda: '"running"' in stored("walker"), pause=0.05)
    rows.append(("a new Pod runs from its third source", total, 10))


def outages() -> None:
    sh("tests/lab/cluster stop mirror")
    hold("new Pods avoid a mirror that has stopped", 15, lambda: admitted("quay.io/a").startswith(MIRROR2))
    sh("tests/lab/cluster restart mirror")
    hold("they use it again once it is back", 15, lambda: admitted("quay.io/a").startswith(MIRROR))

    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/mirrorhook"
    wipe = '[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]'
    sh(f"kubectl patch mutatingwebhookconfiguration mirrorhook --type=json -p '{wipe}'")
    hold(
        "a wiped caBundle is back",
        5,
        lambda: json.loads(API.send("GET", path))["webhooks"][0]["clientConfig"].get("caBundle"),
    )


def main() -> None:
    sh(f"""tests/lab/cluster push {MIRROR}/quay.io/stuck:1
        tests/lab/cluster push {MIRROR2}/three/walk:1
        tests/lab/cluster push {MIRROR}/k8s.gcr.io/first:1""")
    install()
    healing()
    outages()
    table("Promised times", [("what", "s", "promised s"), *rows])
    assert all(took <= promised for _, took, promised in rows)


main()
