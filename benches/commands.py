"""`rewrite` by the size of its input, and `sync` beside skopeo and crane."""

import gzip
import hashlib
import json
import os
import statistics

from support import LAB, MIRROR, Json, sample_pod, sh, table, timed, wait

TARGET = "mirror2.test:5001"
IMAGES, ROUNDS, MB = 30, 3, 1_000_000
OCI = "application/vnd.oci.image"


def rewrite() -> None:
    document = "---\n" + sh("kubectl create --dry-run=client -o yaml -f -", json.dumps(sample_pod()))
    rows = []
    for megabytes in (5, 50):
        count = megabytes * MB // len(document)
        (LAB / "in.yaml").write_text(document * count)
        seconds, peak, output = timed(f"mirrorhook rewrite --mirror {MIRROR} {LAB}/in.yaml")
        assert output.count(MIRROR) == 5 * count and output.replace(f"{MIRROR}/", "") == document * count
        rows.append([megabytes, seconds, peak])
    table("rewrite", [["MB", "s", "peak MiB"], *rows])


def store(content: bytes, media_type: str) -> Json:
    name = hashlib.sha256(content).hexdigest()
    (LAB / "layout/blobs/sha256" / name).write_bytes(content)
    return {"mediaType": f"{OCI}.{media_type}", "digest": f"sha256:{name}", "size": len(content)}


def layer(megabytes: int) -> Json:
    return store(gzip.compress(os.urandom(megabytes * MB), 0), "layer.v1.tar+gzip")


def fill_source() -> list[str]:
    """Three shared bases of 400 MB together, and 20 MB of its own for each image. Returns the digests."""
    sh(f"""mkdir -p {LAB}/layout/blobs/sha256; echo '{{"imageLayoutVersion": "1.0.0"}}' >{LAB}/layout/oci-layout""")
    bases = [layer(size) for size in (250, 100, 50)]
    manifests: list[Json] = []
    for index in range(IMAGES):
        config = store(
            json.dumps({"os": "linux", "architecture": "amd64", "author": str(index)}).encode(), "config.v1+json"
        )
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": config,
            "layers": [bases[index % 3], layer(20)],
        }
        name = {"org.opencontainers.image.ref.name": f"source.test/app{index}:1"}
        manifests.append(store(json.dumps(manifest).encode(), "manifest.v1+json") | {"annotations": name})
    (LAB / "layout/index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    sh(f"mirrorhook sync --load {LAB}/layout --rules -", f"rules: [{{from: source.test, to: {MIRROR}}}]")
    return [stored["digest"] for stored in manifests]


def empty_target() -> None:
    sh(f"tests/lab/cluster stop mirror2; rm -rf {LAB}/mirror2; sync; tests/lab/cluster restart mirror2")
    wait(lambda: sh(f"curl -s --cacert {LAB}/ca.crt https://{TARGET}/v2/ || true"))


def sync() -> None:
    os.environ["SSL_CERT_FILE"] = f"{LAB}/ca.crt"
    digests, names = fill_source(), [f"app{index}:1" for index in range(IMAGES)]
    (LAB / "rules.yaml").write_text(f"rules: [{{from: {MIRROR}, to: {TARGET}}}]")
    (LAB / "list").write_text("\n".join(f"{MIRROR}/{name}" for name in names))
    skopeo = f"skopeo --insecure-policy copy -q --all --preserve-digests docker://{MIRROR}/% docker://{TARGET}/%"
    tools = {"mirrorhook": f"mirrorhook sync --rules {LAB}/rules.yaml -f {LAB}/list"}
    for name, copy in {"skopeo": skopeo, "crane": f"crane copy {MIRROR}/% {TARGET}/% 2>/dev/null"}.items():
        tools |= {f"{name}, {parallel} at a time": f"xargs -P{parallel} -I% {copy}" for parallel in (1, 6)}
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in tools}
    for name in list(tools) * ROUNDS:
        empty_target()
        results[name].append(timed(tools[name], "\n".join(names))[:2])
        assert sh(f"xargs -I% crane digest {TARGET}/%", "\n".join(names)).split() == digests
    rows = [
        [name, statistics.median(s for s, _ in runs), max(peak for _, peak in runs)] for name, runs in results.items()
    ]
    table("sync: 30 images, 1 GB", [["tool", "s", "peak MiB of one process"], *rows])


rewrite()
sync()
