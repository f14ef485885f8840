//! Upgrades the first release to this tree on a real cluster, and rolls back. `scripts/upgrade-test` runs it.

#[allow(dead_code)]
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../cluster/install.rs"]
mod install;
#[allow(dead_code)]
#[path = "../cluster/lab.rs"]
mod lab;
#[allow(dead_code)]
#[path = "../cluster/namespace.rs"]
mod namespace;

mod flow;

use serde_json::{Value, json};

use common::*;
use flow::Flow;
use install::REPOSITORY;
use lab::{MIRROR, MIRROR2, Outage};
use namespace::*;

const RELEASED_TAG: &str = "released";
const NEW_TAG: &str = env!("CARGO_PKG_VERSION");
/// The Pods that run throughout, by name and written image. Only the second mirror has the second image.
const RUNNING: [(&str, &str); 2] = [("rewritten", "gcr.io/app:1"), ("moved", "quay.io/moved:1")];

#[test]
#[ignore = "needs the lab and the first release: make test-upgrade"]
fn an_upgrade_and_a_rollback_miss_no_pod_and_keep_what_was_stored() {
    install_the_release();
    let namespace = Namespace::new("upgraded", Some("rewrite"));
    let flow = Flow::start();
    start_pods(&namespace);
    let saved = format!("{MIRROR2}/vendor/saved:1");
    lab::push(&[&saved]);
    run_with(
        r#""$RELEASED_BINARY" sync --ca-file $LAB_DIR/ca.crt --save $LAB_DIR/saved -f -"#,
        pod("saved", &[&saved]).to_string(),
    )
    .ok();
    let (pods, certificates) = (running_pods(&namespace), certificate_secret());

    let upgrade = "upgrade mirrorhook charts/mirrorhook";
    let steps = [
        (format!("{upgrade} -f $LAB_DIR/values.json"), NEW_TAG),
        ("rollback mirrorhook".to_owned(), RELEASED_TAG),
        (
            format!("{upgrade} --reuse-values --set image.tag={NEW_TAG}"),
            NEW_TAG,
        ),
        ("rollback mirrorhook".to_owned(), RELEASED_TAG),
    ];
    for (index, (command, tag)) in steps.iter().enumerate() {
        println!("helm {command}");
        let parked = Parked::new(&namespace, format!("parked-{index}"));
        sh(&format!("helm -n kube-system {command}"));
        await_replicas(tag);
        parked.assert_heals(&namespace);

        // Applied again as they were written, they must stay on the mirrors that they run from.
        for (name, written) in RUNNING {
            namespace.apply(&pod(name, &[written]));
        }
        assert_eq!(running_pods(&namespace), pods);
        assert!(certificate_secret() == certificates, "the Secret changed");
    }
    flow.assert_none_missed();

    let listed = sh("mirrorhook images --cluster -n upgraded");
    for (_, written) in RUNNING {
        assert!(listed.contains(&format!("{written} -> ")), "{listed}");
    }
    assert_folder_loads(&namespace, &saved);
}

fn install_the_release() {
    lab::folder();
    install::push_our_image();
    let released = format!("{REPOSITORY}:{RELEASED_TAG}");
    if std::env::var("RELEASED_IMAGE").unwrap().is_empty() {
        sh(&format!(
            r#"tests/lab/cluster push {released} "$RELEASED_BINARY""#
        ));
    } else {
        sh(&format!(
            r#"tests/lab/cluster load "$RELEASED_IMAGE" {released}"#
        ));
    }
    let values = json!({"mirror": MIRROR, "rules": [
        {"from": "quay.io", "to": [format!("{MIRROR}/q"), format!("{MIRROR2}/q")]},
        {"from": format!("{MIRROR2}/vendor"), "to": format!("{MIRROR}/inside")},
    ]});
    std::fs::write(format!("{}/values.json", lab::folder()), values.to_string()).unwrap();
    sh(&format!(
        r#"helm -n kube-system install mirrorhook "$RELEASED_CHART" -f $LAB_DIR/values.json --set image.tag={RELEASED_TAG}"#
    ));
    await_replicas(RELEASED_TAG);
}

fn await_replicas(tag: &str) {
    install::await_rollout();
    let replicas = install::pods();
    assert_eq!(replicas.len(), 2);
    for replica in replicas {
        assert_eq!(image(&replica), format!("{REPOSITORY}:{tag}"));
        assert_eq!(replica["status"]["containerStatuses"][0]["restartCount"], 0);
    }
}

fn start_pods(namespace: &Namespace) {
    let rewritten = format!("{MIRROR}/gcr.io/app:1");
    let moved = format!("{MIRROR2}/q/moved:1");
    lab::push(&[&rewritten, &moved]);
    for (name, written) in RUNNING {
        namespace.apply(&pod(name, &[written]));
    }
    eventually("the release to rewrite one Pod and move the other", || {
        namespace.runs_from("rewritten", &rewritten) && namespace.runs_from("moved", &moved)
    });
    assert!(namespace.pod("moved")["metadata"]["annotations"][FAILED].is_string());
}

/// Changes if one of them is restarted or moved, or loses its original. Its failures may be forgotten.
fn running_pods(namespace: &Namespace) -> [Value; 2] {
    RUNNING.map(|(name, _)| {
        let pod = namespace.pod(name);
        assert!(is_running(&pod), "{pod}");
        let annotations = &pod["metadata"]["annotations"];
        json!({
            "container": pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap(),
            "image": image(&pod),
            "originals": annotations[ORIGINALS].as_str().unwrap(),
        })
    })
}

fn certificate_secret() -> [String; 4] {
    let secret = lab::get("/api/v1/namespaces/kube-system/secrets/mirrorhook-tls");
    ["ca.crt", "ca.key", "tls.crt", "tls.key"]
        .map(|key| secret["data"][key].as_str().unwrap().to_owned())
}

/// A Pod that has tried both mirrors: the first lacks its image, and the second is down.
struct Parked {
    name: String,
    outage: Outage,
}

impl Parked {
    fn new(namespace: &Namespace, name: String) -> Self {
        lab::push(&[&format!("{MIRROR2}/q/{name}:1")]);
        let outage = Outage::stop("mirror2");
        await_second_mirror_down();
        namespace.apply(&pod(&name, &[&format!("quay.io/{name}:1")]));
        let events = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=reason=AllSourcesFailed,involvedObject.name={name}",
            namespace.0
        );
        timed("a Pod parks", || !lab::list(&events).is_empty());
        Self { name, outage }
    }

    fn assert_heals(self, namespace: &Namespace) {
        await_second_mirror_down();
        let before = namespace.pod(&self.name);
        assert!(is_stuck(&before), "{before}");
        assert!(before["metadata"]["annotations"][FAILED].is_string());
        drop(self.outage);
        timed("it runs from the mirror that came back", || {
            namespace.runs_from(&self.name, &format!("{MIRROR2}/q/{}:1", self.name))
        });
        assert_eq!(
            namespace.pod(&self.name)["metadata"]["uid"],
            before["metadata"]["uid"].as_str().unwrap()
        );
    }
}

fn await_second_mirror_down() {
    eventually("the replicas to see the outage", || {
        install::all_report(&format!("mirror_up{{registry=\"{MIRROR2}\"}}"), 0.0)
    });
}

/// With the image's source gone, so that the folder alone supplies it.
fn assert_folder_loads(namespace: &Namespace, saved: &str) {
    let manifest = |image: &str| {
        sh(&format!(
            "SSL_CERT_FILE=$LAB_DIR/ca.crt skopeo inspect --raw docker://{image}"
        ))
    };
    let original = manifest(saved);
    let _gap = Outage::stop("mirror2");
    sh("mirrorhook sync --ca-file $LAB_DIR/ca.crt --load $LAB_DIR/saved");
    let loaded = format!("{MIRROR}/inside/saved:1");
    assert_eq!(manifest(&loaded), original);
    namespace.apply(&pod("saved", &[saved]));
    eventually("a Pod to run the saved image", || {
        namespace.runs_from("saved", &loaded)
    });
}
