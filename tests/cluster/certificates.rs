use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::common::*;
use crate::install::{self, WEBHOOKS};
use crate::lab::{self, Cleanup};
use crate::namespace::Namespace;
use crate::outages::Load;

const HOST: &str = "mirrorhook.kube-system.svc";

fn decoded(value: &Value) -> String {
    String::from_utf8_lossy(
        &BASE64_STANDARD
            .decode(value.as_str().unwrap_or_default())
            .unwrap(),
    )
    .into_owned()
}

pub fn secret_field(key: &str) -> String {
    decoded(&lab::get("/api/v1/namespaces/kube-system/secrets/mirrorhook-tls")["data"][key])
}

/// The caBundle of every webhook.
pub fn trusted_authorities() -> Vec<String> {
    let webhooks = WEBHOOKS
        .iter()
        .flat_map(|path| lab::get(path)["webhooks"].as_array().unwrap().clone());
    webhooks
        .map(|webhook| decoded(&webhook["clientConfig"]["caBundle"]))
        .collect()
}

fn replicas_verify_against(
    authorities: &str,
) -> Vec<Result<reqwest::blocking::Response, reqwest::Error>> {
    let handshake = |pod: &Value| {
        let address = format!("{}:10250", pod["status"]["podIP"].as_str().unwrap())
            .parse()
            .unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(authorities.as_bytes())?;
        http_client()
            .tls_certs_only(roots)
            .resolve(HOST, address)
            .build()?
            .get(format!("https://{HOST}:10250/"))
            .send()
    };
    let replicas = install::pods();
    assert!(!replicas.is_empty());
    replicas.iter().map(handshake).collect()
}

/// The API server keeps its connections, which would hide a certificate that it no longer trusts.
pub fn assert_replicas_are_trusted() -> usize {
    let verified = replicas_verify_against(&trusted_authorities()[0])
        .into_iter()
        .map(Result::unwrap)
        .count();
    std::thread::sleep(std::time::Duration::from_millis(100));
    verified
}

fn await_serving_from(authority: impl Fn() -> String) {
    eventually("the replicas to serve the new certificate", || {
        assert_replicas_are_trusted();
        replicas_verify_against(&authority())
            .iter()
            .all(Result::is_ok)
    });
}

/// A CA and a certificate for our Service, as the data of a Secret.
fn secret_data(expiry_year: i32) -> Value {
    let (ca_key, key) = (
        rcgen::KeyPair::generate().unwrap(),
        rcgen::KeyPair::generate().unwrap(),
    );
    let mut ca = rcgen::CertificateParams::default();
    ca.distinguished_name
        .push(rcgen::DnType::CommonName, format!("CA until {expiry_year}"));
    (ca.is_ca, ca.not_after) = (
        rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained),
        rcgen::date_time_ymd(expiry_year, 1, 1),
    );
    let mut leaf = rcgen::CertificateParams::new([HOST.into()]).unwrap();
    leaf.not_after = ca.not_after;
    let leaf = leaf
        .signed_by(&key, &rcgen::Issuer::from_params(&ca, &ca_key))
        .unwrap();
    json!({"ca.crt": ca.self_signed(&ca_key).unwrap().pem(), "ca.key": ca_key.serialize_pem(), "tls.crt": leaf.pem(), "tls.key": key.serialize_pem()})
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn a_wiped_bundle_and_a_lost_secret_are_repaired() {
    install::plain();
    let (lives, system) = (install::lives(), Namespace("kube-system"));
    for kind in ["mutating", "validating"] {
        let wipe = r#"[{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}]"#;
        sh(&format!(
            "kubectl patch {kind}webhookconfiguration mirrorhook --type=json -p '{wipe}'"
        ));
        let authority = secret_field("ca.crt");
        assert!(authority.contains("BEGIN CERTIFICATE"));
        timed("the caBundle is back", || {
            trusted_authorities()
                .iter()
                .all(|pem| pem.contains(&authority))
        });
    }

    let authorities_made = || install::logs().matches("made a new CA").count();
    let (load, made_before) = (Load::start("secret-load"), authorities_made());
    let overwrite = |data: Value| {
        format!(
            "patch secret mirrorhook-tls -p '{}'",
            json!({"stringData": data})
        )
    };
    for harm in [
        "delete secret mirrorhook-tls".into(),
        overwrite(json!({"ca.key": "junk", "tls.crt": "junk"})),
        overwrite(secret_data(2020)),
    ] {
        let before = secret_field("ca.crt");
        system.kubectl(&harm).ok();
        eventually("a new Secret", || {
            secret_field("tls.crt").contains("BEGIN") && secret_field("ca.crt") != before
        });
        await_serving_from(|| secret_field("ca.crt"));
    }
    load.assert_none_missed();
    assert_eq!(install::lives(), lives);
    assert_eq!(
        authorities_made(),
        made_before + 3,
        "one replica wins each race"
    );
    install::uninstall();
    eventually("the Secret that we recreated to go too", || {
        secret_field("ca.crt").is_empty()
    });
}

#[test]
#[ignore = "needs the lab: make test-cluster"]
fn a_users_own_secret_is_served_and_followed() {
    let system = Namespace("kube-system");
    let _remove = Cleanup("kubectl -n kube-system delete secret own-tls".into());
    let store = |data: &Value| {
        system
            .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own-tls"}, "stringData": data}))
    };
    let (first, second) = (secret_data(2090), secret_data(2091));
    store(&first);
    install::with(json!({"tls": {"existingSecret": "own-tls"}}));
    await_serving_from(|| first["ca.crt"].as_str().unwrap().into());

    let load = Load::start("own-load");
    store(&second);
    await_serving_from(|| second["ca.crt"].as_str().unwrap().into());
    load.assert_none_missed();
    assert_eq!(
        sh(
            "kubectl -n kube-system auth can-i patch secret/own-tls --as=system:serviceaccount:kube-system:mirrorhook || true"
        ),
        "no"
    );
}
