"""The chart's replicas on a real node: idle memory, time to ready, and the image's size."""

import subprocess
import time
import urllib.request

from support import MIRROR, NODE, memory, sh, table, wait


def is_ready() -> bool:
    try:
        return bool(urllib.request.urlopen(f"http://{NODE}:9006/readyz").status == 200)
    except OSError:
        return False


def main() -> None:
    image = f"{MIRROR}/mirrorhook:bench"
    sh(f"""tests/lab/cluster load dist/mirrorhook-amd64.tar {image}
        tests/lab/cluster push {MIRROR}/quay.io/app:1
        helm install mirrorhook charts/mirrorhook -n kube-system --set mirror={MIRROR},image.tag=bench --wait
        kubectl label namespace default mirrorhook.io/mode=rewrite
        kubectl create deployment app --image=quay.io/app:1 --replicas=5
        kubectl rollout status deployment/app""")
    # Long enough for every watch to be renewed several times.
    time.sleep(60)
    replicas = [int(pid) for pid in sh("pgrep -x mirrorhook").split()]
    assert len(replicas) == 2
    rows = [["idle RSS, MiB", max(map(memory, replicas))]]
    rows.append(["of that, not shared with the binary's file", max(memory(pid, "RssAnon") for pid in replicas)])

    subprocess.Popen(
        ["mirrorhook", "serve", "--namespace", "kube-system", "--listen", "8006", "--admin-listen", "9006"],
        stderr=subprocess.DEVNULL,
    )
    rows.append(["start to ready in a cluster, s", wait(is_ready)])
    size = sh(f"SSL_CERT_FILE=$LAB_DIR/ca.crt skopeo inspect --raw docker://{image} | jq '[.layers[].size] | add'")
    table("Footprint", [["figure", "value"], *rows, ["compressed image, MB", int(size) / 1e6]])


main()
