use serde_json::{Value, json};

use crate::common::*;

/// Runs in a folder of its own. busybox stands in for a static build, and a patched copy for one of arm64.
fn with_binaries(script: &str) -> Run {
    run(&format!(
        r#"work=$(mktemp -d); trap 'rm -rf "$work"' EXIT; cd "$work"
        cp /bin/busybox amd; cp amd arm; printf '\267' | dd of=arm bs=1 seek=18 conv=notrunc status=none
        {script}"#
    ))
}

#[test]
fn the_image_is_the_same_under_any_umask_and_anyone_may_run_it() {
    let listing = with_binaries(
        "mirrorhook pack first.tar --binary amd64=amd >/dev/null
        umask 027; chmod 750 amd; touch -d yesterday amd
        mirrorhook pack second.tar --binary amd64=amd >/dev/null
        cmp first.tar second.tar
        skopeo --insecure-policy copy -q docker-archive:second.tar:localhost/mirrorhook:$(mirrorhook -V | cut -d' ' -f2) dir:image
        layer=image/$(jq -r '.layers[0].digest[7:]' image/manifest.json)
        tar -xOf $layer mirrorhook | cmp - amd
        tar -tvf $layer",
    );
    assert!(listing.ok().starts_with("-rwxr-xr-x 0/0"));
}

#[test]
fn two_binaries_make_one_image_for_both_architectures() {
    let config: Value = with_binaries(
        "mirrorhook pack both.tar --name m.test/x:1 --binary arm64=arm --binary amd64=amd >/dev/null
        skopeo --override-arch arm64 inspect --config oci-archive:both.tar:m.test/x:1",
    )
    .json();
    assert_eq!(config["architecture"], "arm64");
    assert_eq!(config["config"]["User"], "65532:65532");
    assert_eq!(config["config"]["Entrypoint"], json!(["/mirrorhook"]));
}

#[test]
fn a_binary_that_could_not_start_is_named() {
    for (flags, complaint) in [
        ("--binary amd64=/bin/bash", "/bin/bash is not static"),
        (
            "--binary amd64=arm",
            "arm is built for arm64, not for amd64",
        ),
        ("--binary amd64=amd --binary amd64=amd", "amd64 twice"),
        ("--binary amd64=absent", "cannot read absent"),
        ("--binary amd", "expected amd64=FILE"),
    ] {
        with_binaries(&format!("mirrorhook pack out.tar {flags}")).fails(2, complaint);
    }
}
