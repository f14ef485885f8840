use serde_json::json;

use crate::common::*;
use crate::install;
use crate::lab::{self, Cleanup, MIRROR, MIRROR2, Outage};
use crate::namespace::*;

/// The whole operator: it asks the API server for one Pod, of the image in its environment.
const OPERATOR: &str = r#"
account=/var/run/secrets/kubernetes.io/serviceaccount
read -r token <$account/token
until /curl -fsS --cacert $account/ca.crt -H "Authorization: Bearer $token" -H "Content-Type: application/json" \
  "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/operator/pods" -d '{
    "metadata": {"name": "worker", "labels": {"test": "worker"}},
    "spec": {"containers": [{"name": "c", "image": "'$WORKER_IMAGE'"}]}}'
do /bin/sleep 1; done
exec /bin/sleep 3600
"#;

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn an_operators_pod_runs_from_a_mirror_filled_from_its_manifest() {
    install::plain();
    let namespace = Namespace::new("operator", Some("enforce"));
    let [operator, worker] = ["operator", "worker"].map(|name| format!("{MIRROR2}/maker/{name}:1"));
    lab::push(&[&worker]);
    push_shell_with_curl(&operator);
    install::set_rules(&format!(
        "rules: [{{from: {MIRROR2}/maker, to: {MIRROR}/made}}]"
    ));
    namespace
        .kubectl("create role pods --verb=create --resource=pods")
        .ok();
    namespace
        .kubectl("create rolebinding pods --role=pods --serviceaccount=operator:default")
        .ok();
    let container = json!({"name": "c", "image": operator, "command": ["/bin/sh", "-c", OPERATOR],
        "env": [{"name": "WORKER_IMAGE", "value": worker}]});
    let manifest = workload(
        "Deployment",
        json!({"containers": [container], "terminationGracePeriodSeconds": 1}),
    );

    run_with(
        "mirrorhook sync --ca-file $LAB_DIR/ca.crt -f -",
        manifest.to_string(),
    )
    .ok();
    let _gap = Outage::stop("mirror2");
    namespace.apply(&manifest);
    eventually("the operator's Pod to run", || {
        namespace.runs_from("worker", &format!("{MIRROR}/made/worker:1"))
    });
}

/// The lab's image with a shell, and a layer with this machine's curl.
fn push_shell_with_curl(image: &str) {
    sh(&format!(
        r#"work=$(mktemp -d); trap 'rm -r "$work"' EXIT; mkdir -p "$work/fs/bin"
        cp /usr/bin/curl "$work/fs/"; ldd /usr/bin/curl | grep -o '/[^ ]*' | xargs cp -L --parents -t "$work/fs"
        cp /bin/busybox "$work/fs/bin/"; ln -s busybox "$work/fs/bin/sh"; ln -s busybox "$work/fs/bin/sleep"
        tar -C "$work/fs" -cf "$work/layer.tar" .
        layer=$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)
        printf '{{"architecture": "amd64", "os": "linux", "config": {{"User": "65532"}},
            "rootfs": {{"type": "layers", "diff_ids": ["sha256:%s"]}}}}' "$layer" >"$work/config.json"
        echo '[{{"Config": "config.json", "Layers": ["layer.tar"]}}]' >"$work/manifest.json"
        tar -C "$work" -cf "$work/image.tar" config.json layer.tar manifest.json
        tests/lab/cluster load "$work/image.tar" {image}"#
    ));
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn the_clusters_mentions_are_found_as_far_as_rights_reach() {
    let namespace = Namespace::new("mentions", None);
    let _remove = Cleanup("kubectl delete crd things.mentions.test --wait=false".into());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name, is_stored| json!({"name": name, "served": true, "storage": is_stored, "schema": schema});
    namespace.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "things.mentions.test"},
        "spec": {"group": "mentions.test", "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
            "versions": [version("v1", true), version("v1beta1", false)]}}));
    let thing = json!({"apiVersion": "mentions.test/v1", "kind": "Thing", "metadata": {"name": "t"},
        "spec": {"image": {"registry": "quay.io", "repository": "in/thing", "tag": "1"}}});
    eventually("the kind to be served", || {
        namespace.send("apply", &thing).code == 0
    });
    for command in [
        "create configmap settings --from-literal=helperImage=quay.io/in/config:1",
        "create secret generic login --from-literal=image=quay.io/in/secret:1",
        "create deployment app --replicas=0 --image=quay.io/in/container:1 -- app --sidecar=quay.io/in/flag:1",
        "create serviceaccount reader",
        "create role reader --verb=list --resource=pods,replicationcontrollers,configmaps,deployments.apps,replicasets.apps,\
         daemonsets.apps,statefulsets.apps,jobs.batch,cronjobs.batch",
        "create rolebinding reader --role=reader --serviceaccount=mentions:reader",
    ] {
        namespace.kubectl(command).ok();
    }
    let images = |flags: &str| {
        run(&format!(
            "mirrorhook images --cluster -n mentions --mirror m.test -o json {flags}"
        ))
    };
    let names = |listed: &Run| {
        let listed = listed.json();
        let names = listed
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["image"].as_str().unwrap());
        names
            .collect::<String>()
            .replace("quay.io/in/", "")
            .replace(":1", " ")
    };

    let all = images("");
    assert_eq!(names(&all), "config container flag thing ");
    assert_eq!(
        all.json()[3]["foundIn"],
        json!([{"file": null, "line": null, "kind": "Thing", "namespace": "mentions", "name": "t",
            "field": "repository", "mention": true}])
    );
    assert_eq!(names(&images("--no-mentions")), "container ");
    assert_eq!(
        names(&images("--mention-resources none")),
        "container flag "
    );
    let named = images("--mention-resources things.mentions.test,secrets")
        .fails(0, "secrets cannot be searched");
    assert_eq!(names(&named), "container flag thing ");

    sh("export reader=$LAB_DIR/reader.kubeconfig; cp $KUBECONFIG $reader
        kubectl --kubeconfig $reader config set-credentials reader --token $(kubectl -n mentions create token reader)
        kubectl --kubeconfig $reader config set-context --current --user reader");
    let limited = images("--kubeconfig $LAB_DIR/reader.kubeconfig")
        .fails(0, "things.mentions.test cannot be searched");
    assert_eq!(names(&limited), "config container flag ");
}
