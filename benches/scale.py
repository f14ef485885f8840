"""The healer and `doctor` on 10,000 Pods, of which 1,000 cannot pull. There is no kubelet: statuses are planted."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from support import (
    LAB,
    MIRROR,
    Api,
    Server,
    counted,
    memory,
    mirrorhook,
    register,
    sample_pod,
    sh,
    table,
    timed,
    wait,
)

PODS, STUCK, WORKERS = 10_000, 1_000, 4
PATH = "/api/v1/namespaces/default/pods"


def create_share(worker: int) -> None:
    api, pod = Api(), sample_pod()
    for index in range(worker, PODS, WORKERS):
        pod["metadata"]["name"] = name = f"p{index}"
        api.send("POST", PATH, json.dumps(pod))
        statuses = [
            {"name": c["name"], "image": c["image"], "state": {"running": {}}} for c in pod["spec"]["containers"]
        ]
        if index < STUCK:
            message = f'failed to pull "{statuses[0]["image"]}": 403 Forbidden'
            statuses[0]["state"] = {"waiting": {"reason": "ErrImagePull", "message": message}}
        api.send(
            "PATCH",
            f"{PATH}/{name}/status",
            json.dumps({"status": {"phase": "Running", "containerStatuses": statuses}}),
        )


def moves(replicas: list[Server]) -> int:
    return sum(counted(replica, "heals_total") for replica in replicas)


def has_listed(replica: Server) -> bool:
    """Nothing else makes it work this hard, and it has stopped."""
    before = replica.cpu_seconds()
    time.sleep(3)
    return before > 0.2 and replica.cpu_seconds() - before < 0.03


def main() -> None:
    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(create_share, range(WORKERS)))

    seconds, peak, _ = timed(f"sh -c 'mirrorhook doctor --mirror {MIRROR} -o json >{LAB}/report; [ $? = 1 ]'")
    report = json.loads((LAB / "report").read_text())
    assert [sum(len(group["pods"]) for group in report[part]) for part in ("stuck", "bypassing")] == [STUCK, PODS]
    rows = [["doctor, s", seconds], ["doctor, peak MiB", peak]]

    sh(f"kubectl -n kube-system create configmap mirrorhook --from-literal=rules.yaml='mirror: {MIRROR}'")
    replicas = [mirrorhook(port, "--namespace kube-system") for port in (8001, 8002)]
    register("healing", replicas[0], {})
    wait(lambda: all(map(has_listed, replicas)))
    sh("kubectl label namespace default mirrorhook.io/mode=rewrite")
    rows.append(["1,000 containers moved by two replicas, s", wait(lambda: moves(replicas) >= STUCK, pause=0.2)])
    moved = sh("kubectl get pods -o 'jsonpath={.items[*].spec.containers[*].image}'").count(MIRROR)
    assert moved == moves(replicas) == STUCK
    rows.append(["a replica's peak RSS since its start, MiB", max(memory(r.process.pid, "VmHWM") for r in replicas)])
    table("10,000 Pods", [["figure", "value"], *rows])


main()
