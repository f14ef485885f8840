use serde_json::json;

use crate::common::*;
use crate::install;
use crate::lab::{self, MIRROR};
use crate::namespace::*;

const FOREIGN: &str = "elsewhere.test/app:1";

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn audit_warns_and_counts_and_changes_nothing() {
    install::plain();
    let namespace = Namespace::new("audit", Some("audit"));
    let audited = || install::total(r#"rewrites_total{from="quay.io",mode="audit""#);
    let before = audited();
    namespace.send("create", &pod("p", &["quay.io/a"])).fails(
        0,
        &format!("Warning: mirrorhook would rewrite quay.io/a to {MIRROR}/quay.io/a"),
    );
    eventually("the pull to fail", || namespace.has(1, is_stuck));
    assert_eq!(
        (image(&namespace.pod("p")), audited()),
        ("quay.io/a", before + 1.0)
    );
    assert!(install::logs().contains("would rewrite"));
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn nothing_gets_round_enforce() {
    install::plain();
    let namespace = Namespace::new("enforce", None);
    namespace.apply(&merged(
        pod("older", &[FOREIGN]),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    ));
    namespace.kubectl("create serviceaccount mirrorhook").ok();
    namespace.label("enforce");
    eventually("a denial", || {
        namespace
            .create(&pod("p", &[FOREIGN]), "dryRun=All")
            .is_err()
    });
    namespace.apply(&pod("good", &["quay.io/app:1"]));
    assert_eq!(
        image(&namespace.pod("good")),
        format!("{MIRROR}/quay.io/app:1")
    );

    let mut tricks = vec![
        json!({}),
        json!({"metadata": {"labels": {"mirrorhook.io/mode": "skip"}}}),
        json!({"metadata": {"labels": {"app.kubernetes.io/name": "mirrorhook"}}, "spec": {"serviceAccountName": "mirrorhook"}}),
        json!({"metadata": {"labels": {"cnpg.io/cluster": "db"}}}),
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}, "spec": {"nodeName": "node-1"}}),
        json!({"spec": merged(spec(&["quay.io/app:1"]), json!({"initContainers": [{"name": "init", "image": FOREIGN}]}))}),
    ];
    if lab::minor_version() >= 31 {
        let volumes = |image| json!({"spec": merged(spec(&["quay.io/app:1"]), json!({"volumes": [{"name": "v", "image": {"reference": image}}]}))});
        tricks.push(volumes(FOREIGN));
        let stored = namespace
            .create(
                &merged(pod("p", &[]), volumes("quay.io/data:1")),
                "dryRun=All",
            )
            .unwrap();
        assert_eq!(
            stored["spec"]["volumes"][0]["image"]["reference"],
            format!("{MIRROR}/quay.io/data:1")
        );
    } else {
        println!("    SKIPPED: image volumes need Kubernetes 1.31");
    }
    let denial = format!("image \"{FOREIGN}\"");
    for trick in tricks {
        namespace
            .send("create", &merged(pod("p", &[FOREIGN]), trick))
            .fails(1, &denial)
            .fails(1, "add a `to` or `keep` rule");
    }
    namespace
        .kubectl(&format!("set image pod/good c0={FOREIGN}"))
        .fails(1, &denial);
    namespace
        .kubectl(&format!("debug good --image={FOREIGN} --profile=legacy"))
        .fails(1, &denial);

    namespace.kubectl("label pod older team=a").ok();
    namespace.kubectl("delete pod older --wait=false").ok();
    namespace
        .kubectl("patch pod older -p '{\"metadata\": {\"finalizers\": null}}'")
        .ok();
    eventually("the older Pod to go", || namespace.pod("older").is_null());
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn with_every_replica_gone_the_cluster_goes_on_and_we_come_back() {
    install::plain();
    let (open, closed) = (
        Namespace::new("gone-rewrite", Some("rewrite")),
        Namespace::new("gone-enforce", Some("enforce")),
    );
    let system = Namespace("kube-system");
    system.label("enforce");
    lab::push(&[&format!("{MIRROR}/quay.io/batch:1")]);
    let mut until_told = spec(&["quay.io/batch:1"]);
    until_told["containers"][0]["command"] =
        json!(["sh", "-c", "until [ -e /dev/shm/done ]; do sleep 0.2; done"]);
    closed.apply(&workload("Job", until_told));
    eventually("the Job to run", || closed.has(1, is_running));

    install::scale(0);
    assert_eq!(open.image_for("quay.io/a"), "quay.io/a");
    assert_eq!(system.image_for(FOREIGN), FOREIGN);
    closed
        .send("create", &pod("p", &[FOREIGN]))
        .fails(1, "failed calling webhook \"deny.mirrorhook.io\"");
    closed.kubectl("exec job/job -- sh -c ': >/dev/shm/done'");
    closed
        .kubectl("wait job/job --for=condition=Complete --timeout=60s")
        .ok();

    // With rules that do not cover our own image.
    install::edit_rules("mirror: mirror2.test:5001").ok();
    install::scale(2);
    install::await_rollout();
    system
        .send("create", &pod("p", &[FOREIGN]))
        .fails(1, "only admits images from its mirrors");
    system.kubectl("rollout restart deployment/mirrorhook").ok();
    install::await_rollout();
}
