//! CRI-O and Docker, as a stand-in kubelet words their errors on the real API server.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::common::*;
use crate::install;
use crate::lab::{self, MIRROR};
use crate::namespace::*;

/// Like the real one, it syncs when the Pod changes or after 12 s, and a sync first publishes the results
/// of the one before.
struct Kubelet<'a> {
    namespace: &'a Namespace,
    name: &'static str,
    reason: &'static str,
    /// `IMAGE` stands for the image.
    error: &'static str,
    writes_events: bool,
    state: Value,
    failed_at: HashMap<String, Instant>,
    seen: Value,
    synced_at: Instant,
}

impl Kubelet<'_> {
    fn step(&mut self) {
        let mut pod = self.namespace.pod(self.name);
        let seen = json!([
            pod["spec"],
            pod["metadata"]["annotations"],
            self.failed_at.is_empty(),
            self.state["running"]
        ]);
        if seen == self.seen && self.synced_at.elapsed() < Duration::from_secs(12) {
            return;
        }
        let image = image(&pod).to_owned();
        pod["status"]["containerStatuses"] =
            json!([{"name": "c0", "image": image, "state": self.state}]);
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/status",
            self.namespace.0, self.name
        );
        if let Err(error) = lab::request(Method::PUT, &path, &pod) {
            return assert!(error.contains("Conflict"), "{error}");
        }
        self.seen = seen;
        self.synced_at = Instant::now();

        let is_backed_off = self
            .failed_at
            .get(&image)
            .is_some_and(|at| at.elapsed() < Duration::from_secs(10));
        if image.contains("/works/") {
            self.state = json!({"running": {}});
        } else if is_backed_off && self.reason != "ImageInspectError" {
            let message = format!("Back-off pulling image \"{image}\"");
            self.state = json!({"waiting": {"reason": "ImagePullBackOff", "message": message}});
        } else {
            let message = self.error.replace("IMAGE", &image);
            self.state = json!({"waiting": {"reason": self.reason, "message": message}});
            if self.writes_events {
                self.tell(
                    &pod,
                    &format!("Failed to pull image \"{image}\": {message}"),
                );
            }
            self.failed_at.insert(image, Instant::now());
        }
    }

    fn tell(&self, pod: &Value, message: &str) {
        let involved = json!({"kind": "Pod", "namespace": self.namespace.0, "name": self.name,
            "uid": pod["metadata"]["uid"], "fieldPath": "spec.containers{c0}"});
        let event = json!({"metadata": {"generateName": "pull-"}, "involvedObject": involved, "reason": "Failed",
            "message": message, "lastTimestamp": sh("date -u +%FT%TZ")});
        lab::request(
            Method::POST,
            &format!("/api/v1/namespaces/{}/events", self.namespace.0),
            &event,
        )
        .unwrap();
    }
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn errors_that_do_not_quote_the_image_are_healed_as_fast_and_a_full_disk_is_not() {
    install::plain();
    install::set_rules(&format!(
        "rules: [{{from: quay.io, to: [{MIRROR}/one, {MIRROR}/two, {MIRROR}/works]}}, \
         {{from: docker.io, to: {MIRROR}/works, standby: true}}]"
    ));
    let namespace = Namespace::new("runtimes", Some("rewrite"));
    let start = |name, written: &str, reason, error, writes_events| {
        namespace.apply(&merged(
            pod(name, &[written]),
            json!({"spec": {"schedulerName": "none"}}),
        ));
        Kubelet {
            namespace: &namespace,
            name,
            reason,
            error,
            writes_events,
            state: json!({"waiting": {"reason": "ContainerCreating"}}),
            failed_at: HashMap::new(),
            seen: Value::Null,
            synced_at: Instant::now(),
        }
    };
    let cri_o = "initializing source docker://IMAGE: reading manifest: manifest unknown";
    let docker = "Error response from daemon: toomanyrequests: slow down";
    let short =
        "Failed to inspect image \"\": short name mode is enforcing, but IMAGE is ambiguous";
    for (name, written, reason, error, writes_events, cause, moves) in [
        (
            "cri-o",
            "quay.io/a:1",
            "ErrImagePull",
            cri_o,
            true,
            "(missing)",
            2,
        ),
        (
            "cri-o-silent",
            "quay.io/b:1",
            "ErrImagePull",
            cri_o,
            false,
            "(missing)",
            4,
        ),
        (
            "docker",
            "quay.io/c:1",
            "ErrImagePull",
            docker,
            true,
            "(rate-limited)",
            2,
        ),
        (
            "docker-silent",
            "quay.io/d:1",
            "ErrImagePull",
            docker,
            false,
            "(rate-limited)",
            4,
        ),
        (
            "short",
            "team/app:1",
            "ImageInspectError",
            short,
            false,
            "(short-name)",
            1,
        ),
    ] {
        let mut kubelet = start(name, written, reason, error, writes_events);
        timed(&format!("{name} runs"), || {
            kubelet.step();
            is_running(&namespace.pod(name))
        });
        let told = || {
            namespace
                .events("ImageMoved")
                .iter()
                .filter(|message| message.contains(cause))
                .count()
        };
        eventually(cause, || told() == moves);
    }

    let mut kubelet = start(
        "full",
        "quay.io/e:1",
        "ErrImagePull",
        "write /x: no space left on device",
        true,
    );
    eventually("the full disk to be reported", || {
        kubelet.step();
        install::all_report("stuck_containers{cause=\"disk-full\"}", 1.0)
            && !namespace.events("CannotHeal").is_empty()
    });
    assert_eq!(image(&namespace.pod("full")), format!("{MIRROR}/one/e:1"));
}
