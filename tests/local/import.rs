use serde_json::{Value, json};

use crate::common::*;
use crate::saving::saved_variously;

#[test]
fn images_go_where_k3s_would_have_fetched_them() {
    let imported = run("mirrorhook import k3s tests/fixtures/registries.yaml");
    for (image, candidates) in [
        (
            "nginx:1",
            json!([
                "harbor.example.com/hub/library/nginx:1",
                "cache.lan:5000/library/nginx:1",
                "nginx:1"
            ]),
        ),
        (
            "rancher/x",
            json!([
                "harbor.example.com/hub/mirrored/rancher/x",
                "cache.lan:5000/mirrored/rancher/x",
                "rancher/x"
            ]),
        ),
        (
            "quay.io/a/b",
            json!(["quay-cache.example.com/a/b", "quay.io/a/b"]),
        ),
        ("gcr.io/a/b", json!(["any.example.com/a/b", "gcr.io/a/b"])),
        (
            "nvcr.io/a/b",
            json!(["any.example.com/nvcr.io/a/b", "nvcr.io/a/b"]),
        ),
        ("ghcr.io/a/b", json!([])),
        ("cache.lan:5000/a", json!([])),
    ] {
        assert_eq!(
            run_with(
                &format!("mirrorhook explain --rules - -o json {image}"),
                &imported.stdout
            )
            .json()[0]["candidates"],
            candidates
        );
    }
    assert!(
        imported
            .stdout
            .contains("\"harbor.example.com\": {pullSecret: harbor-example-com-login}")
    );
    for note in [
        "nexus.example.com/repository/docker",
        "\"^(a|b)/(.*)\"",
        "plain HTTP",
        "TLS settings",
        "create secret",
        "login in its URL",
        "get their host first",
    ] {
        assert!(
            imported.stderr.contains(note),
            "{note}: {}",
            imported.stderr
        );
    }
    assert!(!format!("{imported:?}").contains("hunter2"));
    assert!(
        !sh("mirrorhook import k3s --no-fallback tests/fixtures/registries.yaml")
            .contains("fallback")
    );
}

#[test]
fn the_output_is_valid_rules_whatever_came_in() {
    for (source, note) in [
        ("", "no mirror carries over"),
        ("mirrors:\nconfigs:\n", "no mirror carries over"),
        (
            "mirrors: {a.io: {endpoint: [b.io]}, b.io: {endpoint: [c.io]}}",
            "b.io: left out",
        ),
        (
            "mirrors: {a.io: {endpoints: [b.io]}}",
            "line 1: this key is passed over",
        ),
        ("mirrors: {\"a\\n- x\": {endpoint: b.io}}", "left out"),
    ] {
        run_with("mirrorhook import k3s - | mirrorhook check -", source).fails(0, note);
    }
}

/// Where an image is tried under the rules that `mirrors` gives, and the notes.
fn imported(mirrors: &str, image: &str) -> (Value, String) {
    let imported = run_with(
        "mirrorhook import k3s --no-fallback -",
        format!("mirrors: {{{mirrors}}}"),
    );
    let explained = run_with(
        &format!("mirrorhook explain --rules - -o json {image}"),
        &imported.stdout,
    );
    (explained.json()[0]["candidates"].take(), imported.stderr)
}

#[test]
fn rewrites_carry_over_as_k3s_applies_them() {
    let hub = |rewrites: &str| {
        format!("docker.io: {{endpoint: ['https://m.test'], rewrite: {{{rewrites}}}}}")
    };
    let exact = hub("'^library/alpine$': acme/alpine");
    let within = "r.test: {endpoint: ['https://r.test:443'], rewrite: {'^old/(.*)': new/$1}}";
    for (mirrors, image, candidates) in [
        (
            &*hub("'^(.*)$': /proxy/$1"),
            "nginx",
            json!(["m.test/proxy/library/nginx"]),
        ),
        (&exact, "alpine", json!(["m.test/acme/alpine"])),
        (&exact, "nginx", json!(["m.test/library/nginx"])),
        (&hub("'^(a|b)/(.*)': c/$2"), "b/x", json!(["m.test/c/x"])),
        (
            &hub("'^redis(/.*)?$': r$1, '^library/redis(/.*)?$': r$1"),
            "redis",
            json!(["m.test/r"]),
        ),
        (within, "r.test/old/x", json!(["r.test:443/new/x"])),
        (within, "r.test/other/x", json!([])),
        (
            "docker.io: {endpoint: [docker.io], rewrite: {'^a/(.*)': legacy/$1}}",
            "a/x",
            json!(["docker.io/legacy/x"]),
        ),
        (
            "r.test: {endpoint: [r.test/v2/cache]}",
            "r.test/x",
            json!(["r.test/cache/x"]),
        ),
        (
            "quay.io: {endpoint: ['https://quay.io', m.test]}",
            "quay.io/a/b",
            json!(["quay.io/a/b", "m.test/a/b"]),
        ),
        (
            "_default: {endpoint: [m.test]}",
            "quay.io/a/b",
            json!(["m.test/a/b"]),
        ),
    ] {
        assert_eq!(imported(mirrors, image).0, candidates, "{mirrors}");
    }
}

#[test]
fn what_does_not_carry_over_leaves_no_rule_and_a_note() {
    let flat = "{endpoint: [m.test], rewrite: {'^.*/(.*)': flat/$1}}";
    for (mirrors, note) in [
        (
            &*format!("docker.io: {flat}"),
            "no rule covers the whole registry",
        ),
        (&format!("'*': {flat}"), "no rule covers the whole registry"),
        (
            &format!("docker.io: {flat}, '*': {{endpoint: [any.test]}}"),
            "is left out, because it makes flat/",
        ),
        (
            "docker.io: {endpoint: [m.test], rewrite: {'^library/(.*)': Bad/$1}}",
            "is left out",
        ),
        (
            "docker.io/library: {endpoint: [m.test]}",
            "k3s looks up hosts only",
        ),
        (
            "'https://docker.io': {endpoint: [m.test]}",
            "k3s looks up hosts only",
        ),
        ("'*.io': {endpoint: [m.test]}", "k3s looks up hosts only"),
        ("index.docker.io: {endpoint: [m.test]}", "under docker.io"),
        (
            "docker.io: {endpoint: ['http://nexus']}",
            "add the port, as in nexus:80",
        ),
    ] {
        let (candidates, notes) = imported(mirrors, "nginx");
        assert_eq!(candidates, json!([]), "{mirrors}");
        assert!(notes.contains(note), "{mirrors}: {notes}");
    }
}

#[test]
fn the_rules_are_the_same_however_the_file_was_saved() {
    let expected = run("mirrorhook import k3s tests/fixtures/registries.yaml").ok();
    for file in saved_variously(include_str!("../fixtures/registries.yaml")) {
        assert_eq!(run_with("mirrorhook import k3s -", file).ok(), expected);
    }
}
