//! The waits that are too long for a cluster test.

use std::time::{Duration, Instant};

use serde_json::json;

use super::case::{Case, Epoch};
use crate::pod::{FAILED_IMAGES, Mode, Policy};
use crate::rules::{Health, Rules};

const A: &str = "a.io/x:1";
const B: &str = "b.io/x:1";

struct Scene {
    case: Case,
    now: Instant,
    epoch: Epoch,
    health: Health,
}

impl Scene {
    fn new() -> Self {
        Self {
            case: Case::default(),
            now: Instant::now(),
            epoch: Epoch::default(),
            health: Health::default(),
        }
    }

    fn see(&mut self, image: &str, failed: &[&str], reason: &str, error: &str) -> &mut Self {
        let annotations = json!({"mirrorhook.io/original-images": r#"{"app":"q.io/x:1"}"#,
            FAILED_IMAGES: json!({"app": failed}).to_string()});
        let waiting = json!({"reason": reason, "message": format!("\"{image}\": {error}")});
        let pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "app", "image": image}]},
            "status": {"containerStatuses": [{"name": "app", "state": {"waiting": waiting}}]}});
        self.case
            .observe(serde_json::from_value(pod).unwrap(), self.epoch, self.now);
        self
    }

    fn park(&mut self) -> &mut Self {
        assert_eq!(
            self.see(A, &[A, B], "ImagePullBackOff", "").write_after(0),
            None
        );
        self
    }

    fn write_after(&mut self, seconds: u64) -> Option<String> {
        self.now += Duration::from_secs(seconds);
        let rules = Rules::parse("rules: [{from: q.io, to: [a.io, b.io]}]").unwrap();
        self.case
            .plan(
                Policy {
                    rules: &rules,
                    health: &self.health,
                    mode: Mode::Rewrite,
                },
                self.epoch,
                self.now,
            )
            .failed_images
    }
}

fn list(images: &[&str]) -> Option<String> {
    Some(json!({"app": images}).to_string())
}

#[test]
fn rests_double_from_five_minutes_to_an_hour() {
    let mut scene = Scene::new();
    for minutes in [5, 10, 20, 40, 60, 60] {
        assert_eq!(scene.park().write_after(minutes * 60 - 1), None);
        assert_eq!(scene.write_after(1), list(&[A]));
        scene.see(B, &[A], "ErrImagePull", "not found");
    }
}

#[test]
fn news_starts_a_round_only_if_another_candidate_could_work() {
    let mut scene = Scene::new();
    scene.park().epoch.recoveries += 1;
    scene.health.down.insert("b.io".into());
    assert_eq!(scene.write_after(1), None);
    scene.health.down.clear();
    assert_eq!(scene.write_after(1), list(&[A]));

    scene
        .see(B, &[A], "ErrImagePull", "not found")
        .park()
        .epoch
        .rules += 1;
    assert_eq!(scene.write_after(1), list(&[A]));
}

#[test]
fn a_back_off_left_from_an_earlier_round_is_no_new_failure() {
    let mut scene = Scene::new();
    assert_eq!(
        scene
            .park()
            .see(B, &[A], "ImagePullBackOff", "refused")
            .write_after(60),
        None
    );
    assert_eq!(
        scene.see(B, &[A], "ErrImagePull", "refused").write_after(0),
        list(&[A, B])
    );
}

#[test]
fn the_back_off_after_throttling_is_no_failure_either() {
    let mut scene = Scene::new();
    assert_eq!(
        scene
            .see(A, &[], "ErrImagePull", "pull QPS exceeded")
            .write_after(0),
        None
    );
    assert_eq!(
        scene.see(A, &[], "ImagePullBackOff", "").write_after(60),
        None
    );
    assert_eq!(scene.write_after(300), list(&[A]));
}

#[test]
fn a_write_that_moved_nothing_is_sent_again() {
    assert_eq!(
        Scene::new()
            .see(A, &[A], "ImagePullBackOff", "")
            .write_after(0),
        list(&[A])
    );
}
