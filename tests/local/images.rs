//! `images -f`: mentions, lists, folders, and files that are none of these.

use serde_json::json;

use crate::common::*;
use crate::saving::saved_variously;

const IMAGES: &str = "KUBECONFIG=/absent mirrorhook images";
const OPERATOR: &str = "tests/fixtures/operator.yaml";
const BOTH: &str = "docker.io/library/nginx:1.27\ndocker.io/library/redis:7\n";

fn images(file: impl AsRef<[u8]>) -> Run {
    run_with(&format!("{IMAGES} -f -"), file)
}

#[test]
fn mentions_are_listed_with_their_places() {
    let plain = run(&format!("{IMAGES} -f {OPERATOR}"));
    assert_eq!(
        plain.stdout.replace("quay.io/yes/", "").replace('\n', " "),
        "agent:5 backup:7 database:14 database:14.1 exporter:v6 helper:2 job:4 operator:1 worker:3 "
    );
    plain.fails(0, "for destinations, give --rules FILE or --mirror MIRROR");
    assert_eq!(
        sh(&format!("{IMAGES} -f {OPERATOR} --no-mentions")),
        "quay.io/yes/operator:1"
    );

    let routed = format!("{IMAGES} -f {OPERATOR} --mirror m.test");
    assert!(sh(&routed).contains(&format!(
        "quay.io/yes/helper:2 -> m.test/quay.io/yes/helper:2  # mentioned in {OPERATOR}:12, Deployment system/operator, --helper-image\n"
    )));
    let place = |line, field: Option<&str>| {
        json!({"file": OPERATOR, "line": line, "kind": "Deployment", "namespace": "system", "name": "operator",
            "field": field, "mention": field.is_some()})
    };
    let found = run(&format!("{routed} -o json")).json();
    assert_eq!(found[5]["onlyMentioned"], true);
    assert_eq!(
        found[7],
        json!({"image": "quay.io/yes/operator:1", "destinations": ["m.test/quay.io/yes/operator:1"], "reason": null,
            "onlyMentioned": false, "foundIn": [place(10, None), place(17, Some("OWN_IMAGE"))]})
    );
}

#[test]
fn our_own_output_reads_back() {
    let all = sh(&format!("{IMAGES} -f {OPERATOR}"));
    for flags in [
        "--mirror m.test",
        "--mirror m.test -o json",
        "--rules <(echo 'rules: []')",
        "-o json",
    ] {
        let again = format!("{IMAGES} -f {OPERATOR} {flags} | {IMAGES} -f -");
        assert_eq!(sh(&again), all, "{flags}");
        assert_eq!(
            sh(&format!("{again} --no-mentions")),
            "quay.io/yes/operator:1"
        );
    }
}

const LISTS: &[&str] = &[
    "nginx:1.27 redis:7",
    "nginx:1.27, redis:7\n",
    "Images for the edge site\n\n1. docker://nginx:1.27\n2. “redis:7”\n",
    "      2 nginx:1.27\n      1 redis:7\n",
    "--platform=linux/arm64 nginx:1.27\n--platform linux/arm64 redis:7\n",
    "docker pull nginx:1.27\nsudo k3s ctr images pull redis:7\n",
    "[config/images] Pulled nginx:1.27\n[config/images] Pulled redis:7\n",
    "nginx:1.27,web\nredis:7,cache\n",
    "copied  nginx:1.27 -> m.test/nginx:1.27\nskipped redis:7: a rule keeps it\n1 copied, 1 present\n",
    "image\nnginx:1.27\nredis:7\n",
    "owner,image\n\"web, shop\",nginx:1.27\n,\ncache,redis:7\n",
    "#,note,image\n1,\"two\nlines\",nginx:1.27\n# old,,busybox\n2,see #12,redis:7\n",
    "// for the edge site\n[\"nginx:1.27\", \"redis:7\"]\n",
    "Our images;;\nOwner;Image name;Tag\nweb;nginx;1.27\ncache;redis;7\n",
    "registry\trepository\ttag\ndocker.io\tlibrary/nginx\t1.27\n\tredis\t7\n",
    "REPOSITORY   TAG      IMAGE ID       CREATED\nnginx        1.27     0123456789ab   2 days ago\n\
     <none>       <none>   0123456789ac   2 days ago\nredis        7        0123456789ad   3 days ago\n",
    "NAME   READY   IMAGES               SELECTOR\nweb    1/1     nginx:1.27,redis:7   app=web\n",
    "+---+\n| REFERENCE | TYPE | PLATFORM |\n+---+\n| nginx:1.27 | image | linux/amd64 |\n| | image | linux/arm64 |\n\
     | hauler/app:1.0 | chart | - |\n| redis:7 | image | linux/amd64 |\n+---+\n",
    "        image: nginx:1.27\n      - image: \"redis:7\"\n        image:\n",
    "a.yaml:12:  image: nginx:1.27\na.yaml:13:  # image: old:1\n--\nb/c.json:3:  \"image\": \"redis:7\",\n",
    "[\"nginx:1.27\", \"docker://redis:7\"]",
    "[\n  {\"image\": \"nginx\", \"tag\": \"1.27\"},\n  {\"image\": \"redis:7\"}\n]\n",
    "- nginx:1.27\n- 'redis:7'\n",
    "site: edge\nimages:\n  - nginx:1.27\n  - redis:7\nports: [cache:6379]\n",
    "{\"required\": [\"nginx:1.27\", \"redis:7\"]}",
    "apiVersion: output.kubeadm.k8s.io/v1alpha3\nimages:\n- nginx:1.27\n- redis:7\nkind: Images\n",
    "apiVersion: content.hauler.cattle.io/v1\nkind: Images\nspec:\n  images:\n    - name: nginx:1.27\n\
     \x20     platform: linux/arm64\n    - name: redis:7\n",
    "```yaml\nkind: Role\nrules:\n- verbs:\n  - get\n---\nkind: Pod\nspec: {containers: [{image: 'nginx:1.27'}, {image: 'redis:7'}]}\n```\n",
];

#[test]
fn every_form_of_list_gives_the_same_images_however_it_was_saved() {
    for list in LISTS {
        for file in saved_variously(list) {
            let listed = run_with(&format!("{IMAGES} --no-mentions -f -"), &file);
            assert_eq!(
                (listed.code, &*listed.stdout),
                (0, BOTH),
                "{}\n{listed:?}",
                String::from_utf8_lossy(&file)
            );
        }
    }
    assert_eq!(images("nginx:1.27 busybox redis:7").ok().lines().count(), 3);
}

#[test]
fn a_file_that_is_not_understood_is_an_error() {
    for (file, cause) in [
        ("see docs/install\n", "neither a manifest nor a list"),
        (
            "kind: Pod\nspec:\n  containers:\n  - image: {{ .Values.image }}\n",
            "helm template",
        ),
        ("404: Not Found", "line 1: this has no `kind`"),
        (
            "replicas: 2\nverbs:\n  - get\n",
            "line 1: this has no `kind`",
        ),
        (
            "{\"message\": \"rate limited\"}",
            "line 1: this has no `kind`",
        ),
        (
            "<!DOCTYPE html>\n<html>\nhello\n</html>\n",
            "it looks like a web page",
        ),
        (
            "please pull these for me\n",
            "neither a manifest nor a list",
        ),
        (
            "set -e\nif test -d x; then\n  cd x y\n  make all install\nfi\n",
            "neither a manifest nor a list",
        ),
        (
            "Read this:\n\n```\nnginx\n```\n",
            "remove the Markdown fence on line 3",
        ),
        ("  image: {{ .Values.image }}\n", "helm template"),
        (
            "{{- if .Values.on }}\nkind: Pod\n{{- end }}\n",
            "helm template",
        ),
        ("\u{1f}\u{8b}\u{8}\0\0", "not text"),
    ] {
        assert_eq!(images(file).fails(2, cause).stdout, "", "{file}");
    }
    for file in [
        "apiVersion: v1\nkind: Service\n",
        "kind: List\nitems: []\n",
        "[]",
        "---\n# nothing\n",
    ] {
        assert_eq!(
            images(file).fails(0, "no images were found").stdout,
            "",
            "{file}"
        );
    }
}

#[test]
fn a_folder_is_read_as_kubectl_reads_it() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |command: &str| run(&format!("cd {}; {command}", folder.path().display()));
    in_folder(
        "mkdir -p app/inner empty; ln -s .. app/inner/circle; echo 'Not a manifest' >app/README.md
         echo '{kind: Pod, spec: {containers: [{image: \"nginx:1.27\"}]}}' >app/a.yml
         echo '{\"kind\": \"Pod\", \"spec\": {\"containers\": [{\"image\": \"redis:7\"}]}}' >app/inner/b.json",
    )
    .ok();
    let top = in_folder(&format!("{IMAGES} -f app")).fails(0, "-R reads the folders in it");
    assert_eq!(top.stdout, "docker.io/library/nginx:1.27\n");
    assert_eq!(in_folder(&format!("{IMAGES} -R -f app")).ok(), BOTH);
    let rewritten = in_folder("mirrorhook rewrite --mirror m.test -R app").ok();
    assert_eq!(rewritten.matches("m.test/").count(), 2);
    in_folder(&format!("{IMAGES} -f empty")).fails(2, "it holds no .yaml, .yml or .json file");
}

#[test]
fn aliases_past_the_limit_are_refused() {
    let containers = "{image: a},".repeat(5000);
    let pods = "- *pod\n".repeat(60_000);
    let file = format!(
        "kind: List\nitems:\n- &pod {{kind: Pod, spec: {{containers: [{containers}]}}}}\n{pods}"
    );
    for command in [
        "images -f - --mirror m.test",
        "rewrite --mirror m.test",
        "import k3s -",
    ] {
        run_with(&format!("ulimit -v 1000000; mirrorhook {command}"), &file)
            .fails(2, "over the limit of 16 MiB");
    }
}

#[test]
fn a_record_counts_only_if_it_fits_its_image() {
    let originals = json!({"moved": "nginx:1.27", "edited": "busybox:7"});
    let pod = json!({"kind": "Pod", "metadata": {"annotations": {"mirrorhook.io/original-images": originals.to_string()}},
        "spec": {"containers": [{"name": "moved", "image": "m.test/docker.io/library/nginx:1.27"}, {"name": "edited", "image": "redis:7"}]}});
    assert_eq!(images(pod.to_string()).ok(), BOTH);
}
