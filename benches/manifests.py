"""`images` and `rewrite` on 50 MB of manifests. Set BEFORE to an earlier binary, to time that too."""

import json
import os

from support import LAB, MIRROR, sample_pod, sh, table, timed

BYTES = int(float(os.environ.get("MEGABYTES", "50")) * 1_000_000)
HELPER, WORKER = "quay.io/bench/helper:1", "quay.io/bench/worker:1"


def write_files() -> int:
    """The same Pods, each with two mentions, in the three forms that kubectl writes. Returns their number."""
    pod = sample_pod()
    first = pod["spec"]["containers"][0]
    first.setdefault("args", []).append(f"--helper-image={HELPER}")
    first.setdefault("env", []).append({"name": "WORKER_IMAGE", "value": WORKER})
    document = sh("kubectl label --local -o yaml -f - bench=yes", json.dumps(pod))
    count = BYTES // len(document)
    item = "- " + document.rstrip("\n").replace("\n", "\n  ") + "\n"
    (LAB / "documents").write_text(f"---\n{document}" * count)
    (LAB / "List").write_text(f"apiVersion: v1\nitems:\n{item * count}kind: List\n")
    (LAB / "JSON-List").write_text(json.dumps({"apiVersion": "v1", "items": [pod] * count, "kind": "List"}, indent=1))
    return count


def main() -> None:
    count = write_files()
    containers = len(sample_pod()["spec"]["containers"])
    # Each command, and how often its output names the mirror.
    commands = {
        "mirrorhook images -f": containers + 2,
        "mirrorhook rewrite": containers * count,
        "mirrorhook rewrite --mentions": (containers + 2) * count,
    }
    if before := os.environ.get("BEFORE"):
        commands |= {f"{before} images -f": containers, f"{before} rewrite": containers * count}
    rows: list[list[object]] = [["command", "file", "MB", "s", "peak MiB"]]
    for command, expected in commands.items():
        for name in ("documents", "List", "JSON-List"):
            seconds, peak, output = timed(f"{command} {LAB}/{name} --mirror {MIRROR} 2>/dev/null")
            assert output.count(MIRROR) == expected, command
            rows.append([command, name, (LAB / name).stat().st_size / 1e6, seconds, peak])
    table("manifests", rows)


main()
