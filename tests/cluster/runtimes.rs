//! The exports for a node, in the lab's containerd and in skopeo, which shares CRI-O's library.

use crate::common::*;
use crate::lab::{self, Cleanup, MIRROR, MIRROR2};
use crate::namespace::*;

const LAB_SANDBOX: &str = "mirror.test:5000/lab/pause:1";
const BLOCKED_SANDBOX: &str = "k8s.gcr.io/pause:node";

fn swap_sandbox_image(old: &str, new: &str) -> String {
    format!(
        "sed -i 's|{old}|{new}|' $LAB_DIR/containerd.toml
        tests/lab/cluster stop containerd; tests/lab/cluster restart containerd
        timeout 60 sh -c 'until ctr version; do sleep 0.2; done'"
    )
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn containerd_starts_a_pod_and_its_sandbox_under_their_blocked_names() {
    let namespace = Namespace::new("hosts-toml", Some("skip"));
    lab::push(&[
        &format!("{MIRROR}/node/k8s.gcr.io/pause:node"),
        &format!("{MIRROR}/node/docker.io/library/node-app:1"),
        &format!("{MIRROR2}/node/second:1"),
        &format!("{MIRROR}/node/standby/third:1"),
    ]);
    let _restore = Cleanup(format!(
        "rm -rf $LAB_DIR/certs.d/*; {}",
        swap_sandbox_image(BLOCKED_SANDBOX, LAB_SANDBOX)
    ));
    sh(&swap_sandbox_image(LAB_SANDBOX, BLOCKED_SANDBOX));
    let written = ["node-app:1", "quay.io/node/second:1", "ghcr.io/third:1"];
    namespace.apply(&pod("before", &written));
    eventually("the sandbox image to be refused", || {
        let failures = namespace.events("FailedCreatePodSandBox");
        failures
            .iter()
            .any(|message| message.contains("403 Forbidden"))
    });

    let rules = format!(
        "mirror: {MIRROR}/node\nrules:\n- {{from: quay.io, to: [{MIRROR}/lacking, {MIRROR2}], fallback: true}}\n\
         - {{from: ghcr.io, to: {MIRROR}/node/standby, standby: true}}"
    );
    let export =
        "mirrorhook export containerd --rules - --dir $LAB_DIR/certs.d --ca-file $LAB_DIR/ca.crt";
    run_with(export, rules).ok();
    namespace.apply(&pod("after", &written));
    timed("a Pod runs under its blocked names", || {
        namespace.runs_from("after", "node-app:1")
    });
    let pulled = sh("ctr -n k8s.io images ls -q");
    for name in [
        BLOCKED_SANDBOX,
        "docker.io/library/node-app:1",
        written[1],
        written[2],
    ] {
        assert!(pulled.lines().any(|line| line == name), "{name}: {pulled}");
    }
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn skopeo_pulls_through_registries_conf() {
    lab::folder();
    let rules = format!(
        "mirror: {MIRROR}/crio\nrules:\n- {{from: quay.io/team, to: [{MIRROR}/lacking, {MIRROR2}/team], fallback: true}}\n\
         - {{from: docker.io/redis, to: {MIRROR2}/db, standby: true}}\n- {{from: docker.io/mycorp, keep: true}}"
    );
    lab::push(&[
        &format!("{MIRROR}/crio/docker.io/library/nginx:1"),
        &format!("{MIRROR}/crio/docker.io/mycorp/app:1"),
        &format!("{MIRROR}/crio/quay.io/teamwork/app:1"),
        &format!("{MIRROR2}/team/app:1"),
        &format!("{MIRROR2}/db:7"),
    ]);
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    let pull = |image: &str| {
        run(&format!(
            "SSL_CERT_FILE=$LAB_DIR/ca.crt skopeo --insecure-policy --registries-conf {folder}/registries.conf \
             copy -q docker://{image} dir:{folder}/image && test -s {folder}/image/manifest.json"
        ))
    };
    let assert_blocked = |image: &str| {
        let refused = pull(image);
        assert!(
            refused.code != 0 && refused.stderr.contains("403"),
            "{image}: {refused:?}"
        );
    };
    sh(&format!("touch {folder}/registries.conf"));
    assert_blocked("nginx:1");

    run_with(
        &format!("mirrorhook export cri-o --rules - >{folder}/registries.conf"),
        rules,
    )
    .ok();
    for image in [
        "nginx:1",
        "quay.io/team/app:1",
        "quay.io/teamwork/app:1",
        "redis:7",
    ] {
        pull(image).ok();
    }
    assert_blocked("mycorp/app:1");
}
