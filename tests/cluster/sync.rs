use serde_json::json;

use crate::common::*;
use crate::install;
use crate::lab::{self, Cleanup, MIRROR, MIRROR2, Outage, PRIVATE};
use crate::namespace::*;

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn images_cross_an_air_gap_and_the_pods_run() {
    install::plain();
    let namespace = Namespace::new("air-gap", None);
    let [app, nightly] = ["app", "nightly"].map(|name| format!("{MIRROR2}/vendor/{name}:1"));
    lab::push(&[&app, &nightly]);
    install::set_rules(&format!(
        "rules: [{{from: {MIRROR2}/vendor, to: {MIRROR}/inside}}]"
    ));
    let job = workload("Job", spec(&[&nightly]));
    let _remove = Cleanup("kubectl -n air-gap delete cronjob nightly".into());
    namespace.apply(
        &json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"},
        "spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": job["spec"]}}}),
    );
    let sync = |flags: &str| format!("mirrorhook sync --ca-file $LAB_DIR/ca.crt {flags}");
    let deployment = workload("Deployment", spec(&[&app]));
    run_with(
        &sync("--save $LAB_DIR/saved --cluster -n air-gap -f -"),
        deployment.to_string(),
    )
    .ok();

    let _gap = Outage::stop("mirror2");
    namespace.apply(&deployment);
    namespace.apply(&pod("bare", &[&nightly]));
    eventually("the Pods to be stuck", || namespace.has(2, is_stuck));
    let check = || run(&sync("--check --cluster -n air-gap"));
    assert!(check().fails(1, "").stdout.contains("2 missing"));
    sh(&sync("--load $LAB_DIR/saved"));
    assert!(check().ok().contains("0 missing, 2 present"));
    namespace.label("rewrite");
    eventually("the Pods to run", || namespace.has(2, is_running));
    assert_eq!(
        sh("mirrorhook images --cluster -n air-gap"),
        format!("{app} -> {MIRROR}/inside/app:1\n{nightly} -> {MIRROR}/inside/nightly:1")
    );

    sh(&format!(
        "IMAGE_ARCH=arm64 tests/lab/cluster push {MIRROR}/inside/nightly:1"
    ));
    assert!(
        check()
            .fails(1, "")
            .stdout
            .contains("nightly:1: no linux/amd64")
    );
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn the_charts_cronjob_fills_the_mirror() {
    let (system, namespace) = (Namespace("kube-system"), Namespace::new("scheduled", None));
    let _remove =
        Cleanup("kubectl -n kube-system delete job/now secret/sync-login configmap/sync-ca".into());
    system.kubectl(&format!("create secret docker-registry sync-login --docker-server={PRIVATE} --docker-username=puller --docker-password=open-sesame")).ok();
    system
        .kubectl("create configmap sync-ca --from-file=$LAB_DIR/ca.crt")
        .ok();
    install::with(
        json!({"sync": {"enabled": true, "dockerConfigSecret": "sync-login", "caConfigMap": "sync-ca"}}),
    );
    install::set_rules(&format!(
        "rules: [{{from: {PRIVATE}/vendor, to: {MIRROR}/filled}}]"
    ));
    lab::push(&[&format!("{PRIVATE}/vendor/app:1")]);
    namespace.apply(&merged(
        workload("Deployment", spec(&[&format!("{PRIVATE}/vendor/app:1")])),
        json!({"spec": {"replicas": 0}}),
    ));

    system
        .kubectl("create job now --from=cronjob/mirrorhook-sync")
        .ok();
    let waited = system.kubectl("wait job/now --for=condition=Complete --timeout=60s");
    let log = system.kubectl("logs job/now").ok();
    assert!(
        waited.code == 0
            && log.contains(&format!(
                "copied  {PRIVATE}/vendor/app:1 -> {MIRROR}/filled/app:1"
            )),
        "{log}"
    );
}
