//! Upstreams that are blocked or hang, and the sources that stand in for them.

use std::sync::Arc;

use super::stand_in::*;
use super::*;
use crate::front::status;

#[test]
fn an_image_on_the_mirror_is_present_though_its_upstream_is_blocked() {
    let (blocked, mirror) = (StandIn::with(|_, _| status(403)), StandIn::plain());
    let pinned = mirror.push_both("m/app", "1");
    mirror.push("m/broken", "1", "lost");
    mirror
        .contents()
        .blobs
        .remove(&key("m/broken", &digest(&layer("lost"))));
    let job = Job::new(&blocked.host, &[&mirror.host]);

    let report = job
        .run(&format!("-o json $S/app:1 $S/app@{pinned}"))
        .fails(0, "")
        .json();
    for row in report["images"].as_array().unwrap() {
        assert_eq!(row["status"], "present");
        assert!(row["detail"].as_str().unwrap().contains("403 Forbidden"));
    }
    job.run("$S/absent:1").fails(1, "403 Forbidden");
    job.run("$S/broken:1").fails(1, "403 Forbidden");
}

#[test]
fn a_second_mirror_fills_from_the_first_and_no_tag_changes() {
    let blocked = StandIn::with(|_, _| status(403));
    let (first, second) = (StandIn::plain(), StandIn::plain());
    let expected = first.push_both("m/app", "1");
    let differing = [(&first, "one"), (&second, "two")]
        .map(|(mirror, content)| mirror.push("m/app", "2", content));
    let report = Job::new(&blocked.host, &[&first.host, &second.host])
        .run("$S/app:1 $S/app:2")
        .ok();
    assert!(
        report.contains("1 copied, 3 present")
            && report.contains(&format!("from {}/m/app:1", first.host))
    );
    assert_eq!(second.tag("m/app", "1"), Some(expected));
    assert_eq!(
        [&first, &second].map(|mirror| mirror.tag("m/app", "2").unwrap()),
        differing
    );
}

#[test]
fn another_source_helps_when_upstream_answers_but_limits_pulls() {
    let limited = StandIn::with(|request, proper| match &*request.method {
        "GET" => reply(429, "retry-after", "3600"),
        _ => proper(),
    });
    let (first, second) = (StandIn::plain(), StandIn::plain());
    let expected = limited.push("app", "1", "one");
    first.push("m/app", "1", "one");
    Job::new(&limited.host, &[&first.host, &second.host])
        .run("--no-signatures $S/app:1")
        .ok();
    assert_eq!(second.tag("m/app", "1"), Some(expected));
}

#[test]
fn source_rules_move_images_between_registries_with_no_upstream() {
    let blocked = StandIn::with(|_, _| status(403));
    let (old, new) = (StandIn::plain(), StandIn::plain());
    let expected = old.push_both("earlier/app", "1");
    let mut job = Job::new(&blocked.host, &[&new.host]);
    let rules = json!({"rules": [{"from": blocked.host, "to": format!("{}/earlier", old.host)}]});
    fs::write(job.folder.path().join("old.yaml"), rules.to_string()).unwrap();
    job.command += &format!(" --plain-http {} --source-rules $D/old.yaml", old.host);

    job.run("$S/app:1").ok();
    assert_eq!(new.tag("m/app", "1"), Some(expected));
    assert_eq!(old.count("PUT", ""), 0);
    job.run("$S/absent:1")
        .fails(1, &format!("403 Forbidden; not found in {}", old.host));

    // What was saved from such a source may be out of date, so it too only fills a gap.
    let newer = old.push("earlier/app", "2", "older");
    job.run("--save $D/saved $S/app:2").ok();
    assert_ne!(new.push("m/app", "2", "newer"), newer);
    Job::new(&blocked.host, &[&new.host])
        .run(&format!("--load {}/saved", job.folder.path().display()))
        .ok();
    assert_ne!(new.tag("m/app", "2"), Some(newer));
}

#[test]
fn one_teams_mirror_is_no_source_for_anothers() {
    let blocked = StandIn::with(|_, _| status(403));
    let mirror = StandIn::plain();
    mirror.push("a/app", "1", "planted");
    let rule = |team: &str| json!({"from": blocked.host, "to": format!("{}/{team}", mirror.host), "namespaces": team});
    let job = Job::with_rules(
        &blocked.host,
        json!([rule("a"), rule("b")]),
        &format!("{},{}", blocked.host, mirror.host),
    );
    let containers = json!([{"name": "c", "image": format!("{}/app:1", blocked.host)}]);
    let pods = ["a", "b"].map(|team| json!({"kind": "Pod", "metadata": {"namespace": team}, "spec": {"containers": containers}}));
    let result = run_with(
        &job.script(&format!("{} -f -", job.command)),
        format!("{}\n---\n{}", pods[0], pods[1]),
    );
    assert!(result.fails(1, "/b/app:1").stdout.contains("1 present"));
    assert_eq!(mirror.tag("b/app", "1"), None);
}

#[test]
fn a_source_that_hangs_holds_up_no_other() {
    for hangs_on in ["/manifests/", "/blobs/"] {
        let is_hanging = Arc::new(AtomicBool::new(false));
        let has_hung = is_hanging.clone();
        let hung = StandIn::with(move |request, proper| {
            if request.target.contains(hangs_on) {
                has_hung.store(true, SeqCst);
                std::thread::park();
            }
            proper()
        });
        // This one starts only once the other holds all that it can.
        let working = StandIn::with(move |_, proper| {
            eventually("the other source to hang", || is_hanging.load(SeqCst));
            proper()
        });
        let mirror = StandIn::plain();
        let mut images = String::new();
        for number in 0..20 {
            hung.push("app", &number.to_string(), "shared");
            images += &format!(" {}/app:{number}", hung.host);
        }
        let expected = working.push("other", "1", "shared");
        // By name, the hung host's images come first.
        let last = working.host.replace("127.0.0.1", "localhost");
        let rules = json!([{"from": [hung.host, last], "to": mirror.host}]);
        let job = Job::with_rules(
            &last,
            rules,
            &format!("{},{last},{}", hung.host, mirror.host),
        );
        let _running = job.start(&format!("{images} $S/other:1"));
        let began = Instant::now();
        eventually("the other host's image", || {
            mirror.tag("other", "1").as_ref() == Some(&expected)
        });
        assert!(began.elapsed().as_secs() < 55, "it waited for a time-out");
    }
}

#[test]
fn a_mention_that_no_source_has_is_no_failure() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    source.push("app", "1", "app");
    let helper = source.push("helper", "1", "helper");
    let job = Job::new(&source.host, &[&mirror.host]);
    let [app, real, unreal] =
        ["app", "helper", "unreal"].map(|name| format!("{}/{name}:1", source.host));
    let env =
        json!([{"name": "HELPER_IMAGE", "value": real}, {"name": "OTHER_IMAGE", "value": unreal}]);
    let pod =
        json!({"kind": "Pod", "spec": {"containers": [{"name": "c", "image": app, "env": env}]}});
    fs::write(job.folder.path().join("pod.json"), pod.to_string()).unwrap();

    let check = "--check --platform amd64";
    assert!(
        job.run(&format!("-f $D/pod.json {check}"))
            .fails(1, "")
            .stdout
            .contains("2 missing")
    );
    for flags in ["--save $D/saved", "--load $D/saved", "", check] {
        let report = job.run(&format!("-f $D/pod.json {flags}")).ok();
        assert!(
            report.contains("1 skipped, 0 failed") && report.contains("only mentioned"),
            "{report}"
        );
    }
    assert_eq!(mirror.tag("m/helper", "1"), Some(helper));
}
