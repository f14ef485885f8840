//! Saved folders, and the tars that other tools write.

use super::stand_in::*;
use super::*;

#[test]
fn save_takes_only_the_platforms_that_are_asked_for() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    source.push_both("app", "1");
    let job = Job::new(&source.host, &[&mirror.host]);
    job.run("--save $D/saved --platform arm64 $S/app:1").ok();
    let blobs = sh(&job.script("ls $D/saved/blobs/sha256"));
    assert_eq!(
        ["amd64", "arm64"].map(|name| blobs.contains(&digest(&layer(name))[7..])),
        [false, true]
    );
    job.run("--load $D/saved").ok();
    assert_eq!(mirror.architectures("m/app", "1"), json!(["arm64"]));
}

#[test]
fn saving_again_repairs_a_cut_index_and_keeps_its_whole_entries() {
    let (source, mirror) = (StandIn::plain(), StandIn::plain());
    let expected = ["a", "b", "c"].map(|name| Some(source.push(name, "1", name)));
    let job = Job::new(&source.host, &[&mirror.host]);
    job.run("--save $D/saved $S/a:1 $S/b:1 $S/c:1").ok();
    let file = job.folder.path().join("saved/index.json");
    let index = fs::read_to_string(&file).unwrap();
    fs::write(&file, &index[..index.find("/c:1").unwrap()]).unwrap();
    job.run("--load $D/saved")
        .fails(2, "save again to repair it");

    fs::write(job.folder.path().join("saved/oci-layout"), "").unwrap();
    let repaired = job
        .run("--save $D/saved $S/c:1")
        .fails(0, "index.json was damaged");
    assert!(repaired.stdout.contains("0 blobs moved"));
    job.run("--load $D/saved").ok();
    assert_eq!(
        ["m/a", "m/b", "m/c"].map(|name| mirror.tag(name, "1")),
        expected
    );
}

/// An image whose one layer is a real tar, saved by skopeo as `$D/docker.tar` and `$D/oci.tar`.
fn archives(architecture: &str, mirror: &StandIn) -> Job {
    let rules = json!([{"from": "docker.io", "to": mirror.host}]);
    let job = Job::with_rules("unused", rules, &mirror.host);
    let script = r#"cd $D; echo $CPU >file; tar -cf layer.tar file; mkdir v; ln -s ../layer.tar v/layer.tar
        id=sha256:$(sha256sum layer.tar | cut -c-64)
        jq -n --arg id $id '{os: "linux", architecture: env.CPU, rootfs: {type: "layers", diff_ids: [$id, $id]}}' >c.json
        echo '[{"Config": "c.json", "RepoTags": ["rancher/app:1"], "Layers": ["layer.tar", "v/layer.tar"]}]' >manifest.json
        tar -cf linked.tar c.json layer.tar v manifest.json
        skopeo --insecure-policy copy -q docker-archive:linked.tar docker-archive:docker.tar:rancher/app:1
        skopeo --insecure-policy copy -q docker-archive:linked.tar oci-archive:oci.tar:docker.io/rancher/app:1"#;
    sh(&job.script(&format!("export CPU={architecture}; {script}")));
    job
}

#[test]
fn the_tars_of_other_tools_load_compressed_or_not() {
    let mirror = StandIn::plain();
    let job = archives("amd64", &mirror);
    let compress = "cd $D; gzip -k docker.tar; zstd -q --long=25 -16 <docker.tar >k3s.tar.zst; pzstd -q oci.tar
                    mkdir top; tar -xf oci.tar -C top; tar -czf top.tgz ./top";
    sh(&job.script(compress));
    let files = [
        "linked.tar",
        "docker.tar",
        "docker.tar.gz",
        "k3s.tar.zst",
        "oci.tar",
        "oci.tar.zst",
        "top.tgz",
    ];
    let paths = files.map(|file| format!("$D/{file}"));
    for path in paths
        .iter()
        .map(String::as_str)
        .chain(["<(cat $D/docker.tar)"])
    {
        *mirror.contents() = Contents::default();
        assert!(
            job.run(&format!("--load {path}")).ok().contains("1 copied"),
            "{path}"
        );
    }
    let pull = format!(
        "cd $D; skopeo --insecure-policy copy -q --src-tls-verify=false docker://{}/rancher/app:1 dir:pulled
         tar -xOf pulled/$(jq -r '.layers[1].digest[7:]' pulled/manifest.json) file",
        mirror.host
    );
    assert_eq!(sh(&job.script(&pull)), "amd64");
}

#[test]
fn a_damaged_or_foreign_file_is_refused_by_name_and_tags_nothing() {
    let mirror = StandIn::plain();
    let job = archives("amd64", &mirror);
    let damage = "cd $D; head -c 3000 docker.tar >cut.tar; gzip <docker.tar >whole.gz; head -c 200 whole.gz >cut.gz
                  : >empty.tar; yes | head -c 2000 >text.tar || true; printf BZh9 >a.bz2; tar -cf other.tar file
                  sed '0,/amd64$/s//wrong/' linked.tar >flipped.tar";
    sh(&job.script(damage));
    for (file, code, message) in [
        ("cut.tar", 2, "cut short"),
        ("cut.gz", 2, "cannot be unpacked"),
        ("empty.tar", 2, "not a tar of images"),
        ("text.tar", 2, "not a tar"),
        ("a.bz2", 2, "bzip2 -d"),
        ("other.tar", 2, "not a tar of images"),
        ("flipped.tar", 1, "is corrupt"),
    ] {
        job.run(&format!("--load $D/{file}")).fails(code, message);
    }
    assert!(mirror.contents().manifests.is_empty());
}

#[test]
fn an_archive_of_one_architecture_takes_no_other_from_a_tag() {
    let mirror = StandIn::plain();
    let amd64 = archives("amd64", &mirror);
    amd64.run("--load $D/docker.tar").ok();
    let loaded = mirror.tag("rancher/app", "1");
    archives("arm64", &mirror)
        .run("--load $D/docker.tar")
        .fails(1, "would take linux/amd64");
    assert!(amd64.run("--load $D/docker.tar").ok().contains("1 present"));
    assert_eq!(mirror.tag("rancher/app", "1"), loaded);
}
