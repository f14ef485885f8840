//! Seeded properties of the decision, and the generators that admission's properties share.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{Health, Reason, Rules};
use crate::image::Reference;

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Few names, so that rules and images meet often.
fn prefix() -> impl Strategy<Value = String> {
    let hosts = &[
        "docker.io",
        "index.docker.io",
        "Q.io:443",
        "q.io",
        "a.q.io",
        "m.io:5000",
        "localhost",
        "[::1]",
    ];
    let paths = &["", "", "/a", "/a/b", "/library", "/library/a", "/b"];
    (select(hosts), select(paths)).prop_map(|(host, path)| format!("{host}{path}"))
}

pub fn image() -> impl Strategy<Value = String> {
    let name = prop_oneof![
        4 => (prefix(), "(/[ab]){0,2}").prop_map(|(prefix, path)| prefix + &path),
        3 => "[ab](/[ab])?",
        1 => "q\\.io/[a-z]{230,255}",
    ];
    let valid =
        (name, "(:(1|5000|v1\\.2))?(@sha256:a{64})?").prop_map(|(name, version)| name + &version);
    prop_oneof![9 => valid, 1 => "\\PC{0,12}"]
}

pub fn valid_rules() -> impl Strategy<Value = Rules> {
    let from = prop_oneof![3 => prefix(), 1 => select(&["*", "*.q.io"]).prop_map(String::from)];
    let to = prop::collection::vec(prefix(), 0..3);
    let namespaces = prop::option::weighted(0.2, select(&["default", "d*", "other"]));
    let rule = (from, to, any::<[bool; 2]>(), namespaces).prop_map(|(from, to, [fallback, flatten], namespaces)| {
        if to.is_empty() {
            return json!({"from": from, "keep": true, "namespaces": namespaces});
        }
        json!({"from": from, "to": to, "fallback": fallback, "flatten": flatten, "namespaces": namespaces})
    });
    (
        prop::option::of(prefix()),
        prop::collection::vec(rule, 0..4),
    )
        .prop_filter_map("invalid", |(mirror, rules)| {
            let registries = json!({"m.io:5000": {"pullSecret": "login"}});
            Rules::parse(
                &json!({"mirror": mirror, "rules": rules, "registries": registries}).to_string(),
            )
            .ok()
        })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_first_entry_of_the_list_that_matches_is_the_one_that_decides(
        rules in valid_rules(),
        images in prop::collection::vec(image(), 8),
    ) {
        for image in &images {
            let decision = rules.decide(image, rules.context("default"), &Health::default());
            let Some(from) = decision.from() else { continue };
            let name = Reference::parse(image)?.name();
            let host = name.split('/').next().unwrap();
            let first = rules.entries().find(|entry| {
                let covers_name = match entry.name.strip_prefix('*') {
                    Some(suffix) => host.ends_with(suffix),
                    None => format!("{name}/").starts_with(&format!("{}/", entry.name)),
                };
                covers_name && entry.rule.namespaces != ["other"]
            });
            prop_assert_eq!(first.map(|entry| &*entry.from), Some(from));
        }
    }

    #[test]
    fn every_candidate_is_valid_keeps_its_version_and_is_final(
        rules in valid_rules(),
        images in prop::collection::vec(image(), 8),
    ) {
        let health = Health::default();
        for image in &images {
            for candidate in rules.decide(image, rules.context("default"), &health).candidates() {
                let (before, after) = (Reference::parse(image)?, Reference::parse(&candidate.image)?);
                prop_assert_eq!((before.tag, before.digest), (after.tag, after.digest));
                let Some(mirror) = candidate.mirror else { continue };
                prop_assert_eq!(&*after.registry(), &mirror.prefix.registry);
                for namespace in ["default", "other"] {
                    let again = rules.decide(&candidate.image, rules.context(namespace), &health).choice().err();
                    prop_assert!(matches!(again, Some(Reason::AlreadyMirrored | Reason::Kept)), "{again:?}");
                }
            }
        }
    }
}
