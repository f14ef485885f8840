//! What may move a tag, and what a tag may lead to.

use std::sync::{Arc, mpsc};

use super::stand_in::*;
use super::*;

pub fn own_tag(digest: &str) -> String {
    format!("mirrorhook-{:.71}", digest.replace(':', "-"))
}

#[test]
fn a_pinned_image_gets_its_tag_only_while_the_sources_tag_leads_to_it() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    let job = Job::new(&source.host, &[&mirror.host]);
    let old = source.push("app", "1", "old");
    let new = source.push("app", "1", "new");
    job.run("$S/app:1").ok();
    let report = job.run(&format!("$S/app:1@{old} $S/app:never@{old}")).ok();
    assert_eq!(mirror.tag("m/app", "1"), Some(new));
    assert_eq!(mirror.tag("m/app", "never"), None);
    assert!(mirror.tag("m/app", &old).is_some() && report.contains("by digest only"));

    let newest = source.push("app", "1", "newest");
    job.run(&format!("$S/app:1@{newest}")).ok();
    assert_eq!(mirror.tag("m/app", "1"), Some(newest));
}

#[test]
fn an_image_named_by_digest_outlives_a_registry_that_deletes_what_is_untagged() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    let pinned = source.push("app", "", "one");
    Job::new(&source.host, &[&mirror.host])
        .run(&format!("$S/app@{pinned}"))
        .ok();
    assert_eq!(mirror.tag("m/app", &own_tag(&pinned)), Some(pinned));
}

#[test]
fn a_load_follows_what_was_judged_at_the_save() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    let job = Job::new(&source.host, &[&mirror.host]);
    let old = source.push("app", "1", "old");
    job.run(&format!("--save $D/saved $S/app:1@{old}")).ok();
    let new = source.push("app", "1", "new");
    job.run(&format!("--save $D/stale $S/app:1@{old}")).ok();
    job.run(&format!("--save $D/saved $S/app:1@{new}")).ok();

    job.run("--load $D/stale").ok();
    assert_eq!(mirror.tag("m/app", "1"), None);
    // The first release judged nothing, so its folders only fill a tag.
    let forget = "cp -r $D/stale $D/first; jq 'del(.manifests[].annotations[\"mirrorhook.io/tag\"])' \
                  $D/stale/index.json >$D/first/index.json";
    sh(&job.script(forget));
    job.run("--load $D/first").ok();
    assert_eq!(mirror.tag("m/app", "1"), Some(old.clone()));
    job.run("--load $D/saved").ok();
    job.run("--load $D/first").ok();
    job.run(&format!("--load $D/saved $S/app:1@{old}")).ok();
    assert_eq!(mirror.tag("m/app", "1"), Some(new));
}

#[test]
fn a_tag_that_moves_during_a_copy_is_not_moved_back() {
    let (arrived, arrival) = mpsc::channel();
    let gate = Arc::new(Mutex::new(()));
    let closed = gate.lock().unwrap();
    let passage = gate.clone();
    let source = StandIn::with(move |request, proper| {
        if request.is("GET", "/blobs/") {
            arrived.send(()).unwrap();
            drop(passage.lock());
        }
        proper()
    });
    let mirror = StandIn::plain();
    source.push("app", "1", "slow");
    let job = Job::new(&source.host, &[&mirror.host]);
    let mut running = job.start("$S/app:1");
    arrival.recv_timeout(PATIENCE).unwrap();
    let newer = mirror.push("m/app", "1", "newer");
    drop(closed);
    assert!(running.0.wait().unwrap().success());
    assert_eq!(mirror.tag("m/app", "1"), Some(newer));
}

#[test]
fn a_kill_after_any_write_leaves_every_tag_whole() {
    let source = StandIn::plain();
    let new = source.push_both("app", "1");
    source.push(
        "app",
        &format!("{}.sig", new.replace(':', "-")),
        "signature",
    );
    for survived in 0.. {
        let (stopped, stop) = mpsc::channel();
        let writes = AtomicUsize::new(0);
        // It takes whatever it is sent, and from one write on it answers no more.
        let mirror = StandIn::with(move |request, proper| {
            if request.method == "PUT" && writes.fetch_add(1, SeqCst) >= survived {
                let _ = stopped.send(());
                std::thread::park();
            }
            proper()
        });
        mirror.contents().is_lenient = true;
        let old = mirror.push("m/app", "1", "old");
        let job = Job::new(&source.host, &[&mirror.host]);
        let mut running = job.start(&format!("$S/app:1@{new}"));
        let mut has_ended = false;
        eventually("the copy to stop", || {
            has_ended = running.0.try_wait().unwrap().is_some();
            has_ended || stop.try_recv().is_ok()
        });
        drop(running);

        let left = mirror.contents().clone();
        for ((repository, reference), manifest) in &left.manifests {
            assert!(
                left.is_whole(repository, manifest),
                "{reference}, after {survived} writes"
            );
        }
        let tag = mirror.tag("m/app", "1").unwrap();
        assert!(tag == new || (tag == old && !has_ended));
        let again = StandIn::plain();
        *again.contents() = left;
        Job::new(&source.host, &[&again.host]).run("$S/app:1").ok();
        assert_eq!(again.tag("m/app", "1"), Some(new.clone()));
        if has_ended {
            assert!(survived >= 10, "only {survived} writes were tried");
            break;
        }
    }
}

#[test]
fn platform_filters_what_is_copied_and_takes_nothing_from_the_mirror() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    let job = Job::new(&source.host, &[&mirror.host]);
    let mut entries = Vec::from(["amd64", "arm64", "s390x"].map(|cpu| source.entry("app", cpu)));
    entries.extend([0, 1].map(|subject| source.attestation("app", &entries[subject])));
    let whole = source.put_index("app", "1", &entries);
    let signatures = [&whole, digest_in(&entries[1])].map(|signed| {
        let tag = format!("{}.sig", signed.replace(':', "-"));
        source.push("app", &tag, signed);
        tag
    });

    job.run("--platform arm64 $S/app:1")
        .fails(0, &format!("no longer applies: {}", signatures[0]));
    assert_eq!(
        mirror.architectures("m/app", "1"),
        json!(["arm64", "unknown"])
    );
    assert_eq!(
        signatures.map(|tag| mirror.tag("m/app", &tag).is_some()),
        [false, true]
    );
    assert!(
        !mirror
            .contents()
            .blobs
            .contains_key(&key("m/app", &digest(&layer("amd64"))))
    );
    assert!(
        job.run("--platform arm64 $S/app:1")
            .ok()
            .contains("1 present")
    );
    job.run("--platform s390x $S/app:1").ok();
    assert_eq!(
        mirror.architectures("m/app", "1"),
        json!(["arm64", "s390x", "unknown"])
    );
    job.run("--platform riscv64 $S/app:1")
        .fails(1, "not built for linux/riscv64");

    let pinned = job.run(&format!("--platform arm64 $S/app@{whole}")).ok();
    assert!(pinned.contains("since it is pinned"), "{pinned}");
    job.run("--platform arm64 $S/app:1").ok();
    assert_eq!(mirror.tag("m/app", "1"), Some(whole));
}
