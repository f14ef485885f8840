//! `healer.recreate`, with a mirror that wants a login.

use serde_json::{Value, json};

use crate::common::*;
use crate::install;
use crate::lab::{self, Cleanup, MIRROR, PRIVATE};
use crate::namespace::*;

fn uids(namespace: &Namespace, test: &str) -> Vec<Value> {
    let pods = namespace
        .pods()
        .into_iter()
        .filter(|pod| pod["metadata"]["labels"]["test"] == test);
    pods.map(|pod| pod["metadata"]["uid"].clone()).collect()
}

/// Until the result is dropped, the API server calls a path that does not exist, and fails open.
fn cut_off_admission() -> Cleanup {
    let point_at = |path: &str| {
        let patch = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/service/path", "value": path}]);
        format!("kubectl patch mutatingwebhookconfiguration mirrorhook --type=json -p '{patch}'")
    };
    sh(&point_at("/nowhere"));
    Cleanup(point_at("/mutate"))
}

/// The lab's containerd mounts no image volumes, so the status is planted.
fn replace_a_pod_whose_image_volume_fails() {
    if lab::minor_version() < 31 {
        return println!("    SKIPPED: image volumes need Kubernetes 1.31");
    }
    install::set_rules(&format!(
        "rules: [{{from: quay.io, to: {PRIVATE}/q}}, {{from: gcr.io, to: [{MIRROR}/one, {MIRROR}/two]}}]\n\
         registries: {{'{PRIVATE}': {{pullSecret: login}}}}"
    ));
    let namespace = Namespace::new("recreate-volume", Some("rewrite"));
    let volumes = json!({"schedulerName": "none", "volumes": [{"name": "v", "image": {"reference": "gcr.io/data:1"}}]});
    namespace.apply(&workload(
        "Deployment",
        merged(spec(&["other.test/app:1"]), volumes),
    ));
    let has_volume_from = |place: &str| {
        let image = format!("{MIRROR}/{place}/data:1");
        matches!(&namespace.pods()[..], [pod] if pod["spec"]["volumes"][0]["image"]["reference"] == image)
    };
    eventually("its Pod", || has_volume_from("one"));
    let name = namespace.pods()[0]["metadata"]["name"].take();
    let waiting = json!({"reason": "ErrImagePull", "message": format!("pulling \"{MIRROR}/one/data:1\": not found")});
    let status =
        json!({"status": {"containerStatuses": [{"name": "c0", "state": {"waiting": waiting}}]}});
    namespace
        .kubectl(&format!(
            "patch pod {name} --subresource=status -p '{status}'"
        ))
        .ok();
    eventually("a successor with the next source", || {
        has_volume_from("two")
    });
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn controllers_pods_are_revived_and_jobs_bare_pods_and_hopeless_ones_are_left() {
    let may_evict = || {
        run("kubectl auth can-i create pods --subresource=eviction --as=system:serviceaccount:kube-system:mirrorhook").code == 0
    };
    install::plain();
    assert!(!may_evict());
    let _remove = Cleanup("kubectl -n kube-system delete secret login".into());
    sh(&format!(
        "kubectl -n kube-system create secret docker-registry login --docker-server={PRIVATE} \
         --docker-username=puller --docker-password=open-sesame"
    ));
    install::with(json!({"copyPullSecrets": ["login"], "healer": {"recreate": true}}));
    assert!(may_evict());
    install::set_rules(&format!(
        "rules: [{{from: quay.io, to: {PRIVATE}/q}}]\nregistries: {{'{PRIVATE}': {{pullSecret: login}}}}"
    ));
    lab::push(&[&format!("{PRIVATE}/q/revived:1")]);

    let (namespace, hopeless) = (
        Namespace::new("recreate", None),
        Namespace::new("recreate-hopeless", None),
    );
    let three = json!({"spec": {"replicas": 3}});
    for kind in ["StatefulSet", "DaemonSet", "Job"] {
        namespace.apply(&workload(kind, spec(&["quay.io/revived:1"])));
    }
    namespace.apply(&merged(
        workload("Deployment", spec(&["quay.io/revived:1"])),
        three.clone(),
    ));
    namespace.apply(&pod("bare", &["quay.io/revived:1"]));
    hopeless.apply(&merged(
        workload("Deployment", spec(&["quay.io/absent:1"])),
        three,
    ));
    eventually("all to be stuck", || {
        namespace.has(7, is_stuck) && hopeless.has(3, is_stuck)
    });
    let left_alone = || [uids(&namespace, "job"), uids(&namespace, "bare")];
    let (before, hopeless_before) = (left_alone(), uids(&hopeless, "deployment"));
    let survivors = || {
        uids(&hopeless, "deployment")
            .iter()
            .filter(|uid| hopeless_before.contains(uid))
            .count()
    };

    // The successor of a Pod evicted now would miss the webhook, and the one trial would be spent.
    let witness = Namespace::new("recreate-witness", Some("rewrite"));
    let outage = cut_off_admission();
    eventually("the webhook to be missed", || {
        witness.image_for("quay.io/a") == "quay.io/a"
    });
    hopeless.label("rewrite");
    namespace.label("rewrite");
    eventually("the healer to hold back or evict", || {
        install::logs().contains("does not reach mirrorhook")
            || !namespace.events("EvictingStuckPod").is_empty()
    });
    assert_eq!(namespace.events("EvictingStuckPod"), [""; 0]);

    drop(outage);
    timed("five successors run", || namespace.has(5, is_running));
    assert_eq!(left_alone(), before);
    assert_eq!(namespace.events("EvictingStuckPod").len(), 3);
    eventually("the one trial to fail", || {
        !hopeless.events("AllSourcesFailed").is_empty()
    });
    assert_eq!(survivors(), 2);

    replace_a_pod_whose_image_volume_fails();

    sh("kubectl -n kube-system rollout restart deployment/mirrorhook");
    install::await_rollout();
    assert_eq!(
        (survivors(), install::total("evictions_total")),
        (2, 0.0),
        "new replicas forgot the brake"
    );
}
