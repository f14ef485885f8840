use serde_json::json;

use crate::common::*;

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
