//! The commands that the doctor suggests. Whatever comes from a Pod goes in as one shell word.

use super::Scene;
use super::patient::{Patient, Symptom};
use super::report::Stuck;
use crate::cluster::NAME;
use crate::healing::Sources;
use crate::image::Reference;
use crate::pod::pull_failure::Cause;
use crate::pod::{MODE_LABEL, Slot};
use crate::rules::{Reason, Rules};
use crate::text::{Printable, shell_word};

pub const NOT_OPTED_IN: &str = "namespace-not-opted-in";
pub const OLDER_THAN_INSTALL: &str = "older-than-install";
/// Made before its namespace's label or its rule, or while no replica answered.
pub const NOT_REWRITTEN: &str = "not-rewritten";

fn kubectl(namespace: &str) -> String {
    format!("kubectl -n {}", shell_word(namespace))
}

pub fn our_kubectl(scene: &Scene<'_>) -> String {
    kubectl(&scene.installation.namespace)
}

pub fn our_logs(scene: &Scene<'_>) -> String {
    format!(
        "{} logs -l app.kubernetes.io/name={NAME}",
        our_kubectl(scene)
    )
}

pub fn edit_rules(scene: &Scene<'_>) -> String {
    if !scene.is_installed() {
        return install(scene);
    }
    format!(
        "{} edit configmap {}",
        our_kubectl(scene),
        shell_word(scene.installation.config_map())
    )
}

pub fn install(scene: &Scene<'_>) -> String {
    format!(
        "make install MIRROR={}",
        shell_word(
            scene
                .question
                .mirror
                .as_deref()
                .unwrap_or("registry.example.com/cache")
        )
    )
}

pub fn reinstall(scene: &Scene<'_>) -> String {
    format!(
        "helm -n {} upgrade {NAME} charts/{NAME} --reuse-values",
        shell_word(&scene.installation.namespace)
    )
}

pub fn opt_in(namespace: &str) -> String {
    format!(
        "kubectl label --overwrite namespace {} {MODE_LABEL}=rewrite",
        shell_word(namespace)
    )
}

pub fn try_registry(host: &str) -> String {
    format!("curl -i {}", shell_word(&format!("https://{host}/v2/")))
}

pub fn create_login(namespace: &str, secret: &str, host: &str) -> String {
    let flags = format!(
        "--docker-server={} --docker-username=USER --docker-password=PASSWORD",
        shell_word(host)
    );
    format!(
        "{} create secret docker-registry {} {flags}",
        kubectl(namespace),
        shell_word(secret)
    )
}

fn recreate(patient: &Patient) -> String {
    let (kubectl, workload) = (
        kubectl(&patient.metadata().namespace),
        shell_word(&patient.workload()),
    );
    match workload.split('/').next() {
        Some("deployment" | "daemonset" | "statefulset") => {
            format!("{kubectl} rollout restart {workload}")
        }
        Some("pod") => format!("{kubectl} get {workload} -o yaml | kubectl replace --force -f -"),
        _ => format!("{kubectl} delete pod {}", shell_word(patient.name())),
    }
}

pub fn look_into(patient: &Patient, symptom: &Symptom) -> String {
    let (kubectl, pod) = (
        kubectl(&patient.metadata().namespace),
        shell_word(patient.name()),
    );
    match symptom.container.as_deref().filter(|_| symptom.has_run) {
        Some(container) => format!("{kubectl} logs {pod} -c {}", shell_word(container)),
        None => format!("{kubectl} describe pod {pod}"),
    }
}

pub fn for_bypass(scene: &Scene<'_>, patient: &Patient, reason: &str) -> Option<String> {
    match reason {
        NOT_OPTED_IN => Some(opt_in(&patient.metadata().namespace)),
        OLDER_THAN_INSTALL | NOT_REWRITTEN => Some(recreate(patient)),
        _ => (reason == Reason::NoRule.as_str()).then(|| edit_rules(scene)),
    }
}

pub fn sandbox(message: &str) -> Stuck {
    let image = message
        .split('"')
        .skip(1)
        .find(|quoted| Reference::parse(quoted).is_ok_and(|image| image.host.is_some()));
    let image = image.unwrap_or_default().to_owned();
    Stuck {
        container: "(sandbox)".into(),
        rule: None,
        cause: Cause::of_message(message).as_str(),
        message: Printable(message, 1000).to_string(),
        advice: "no webhook sees the sandbox image; set the runtime's sandbox_image (k3s: --pause-image) to this name"
            .into(),
        fix: format!("mirrorhook explain {}", shell_word(&image)),
        original: image.clone(),
        image,
    }
}

/// What to do, in words and as a command.
pub fn for_stuck(
    scene: &Scene<'_>,
    rules: &Rules,
    patient: &Patient,
    slot: &Slot<'_>,
    sources: &Sources<'_>,
    cause: Cause,
) -> (String, String) {
    let namespace = &patient.metadata().namespace;
    let host = Reference::parse(slot.image)
        .map(|image| image.registry().into_owned())
        .unwrap_or_default();
    let set_image = || {
        format!(
            "{} set image {} {}=IMAGE",
            kubectl(namespace),
            shell_word(&patient.workload()),
            shell_word(slot.name)
        )
    };
    let is_routed = sources.from.is_some();
    let is_on_its_mirror = sources.offers(slot.image) && slot.image != sources.original;
    let is_opted_out = scene.mode(namespace).is_some_and(|mode| !mode.rewrites());

    let (advice, fix) = match cause {
        Cause::BadName => ("correct the image's name", set_image()),
        _ if is_routed && !is_on_its_mirror && !scene.is_installed() => (
            "install, and opt the namespace in",
            format!("{} && {}", install(scene), opt_in(namespace)),
        ),
        _ if is_routed && !is_on_its_mirror && is_opted_out => {
            ("its namespace has not opted in", opt_in(namespace))
        }
        _ if sources.lacking_secret.is_some() => (
            "a mirror needs a pull Secret, which only a new Pod can get",
            recreate(patient),
        ),
        _ if is_routed && !sources.offers(slot.image) => (
            "it has not been moved to its mirror; a new Pod will be",
            recreate(patient),
        ),
        Cause::Missing | Cause::WrongArchitecture if is_routed => (
            "copy it to the mirror, if its source has it",
            format!(
                "mirrorhook sync -n {} {}",
                shell_word(namespace),
                shell_word(sources.original)
            ),
        ),
        Cause::Missing => ("no image has that name and tag; correct them", set_image()),
        Cause::WrongArchitecture => ("use an image that is built for the node's CPU", set_image()),
        Cause::Login => {
            let named = rules
                .registries
                .get(&host)
                .and_then(|registry| registry.pull_secret.as_deref());
            let create = create_login(
                namespace,
                named
                    .or(patient.pod.pull_secrets().next())
                    .unwrap_or("NAME"),
                &host,
            );
            (
                "it needs a valid login, named as the rules' pullSecret or in imagePullSecrets",
                format!("{create} --dry-run=client -o yaml | kubectl apply -f -"),
            )
        }
        Cause::UnknownCa => (
            "on each node, trust the registry's CA, then restart the container runtime",
            "sudo cp CA.crt /usr/local/share/ca-certificates/ && sudo update-ca-certificates"
                .into(),
        ),
        _ if sources.reason == Some(Reason::NoRule) => (
            "no rule covers it; add one for its registry",
            edit_rules(scene),
        ),
        _ if sources.reason == Some(Reason::Paused) => {
            (Reason::Paused.explanation(), edit_rules(scene))
        }
        _ => match sources
            .reason
            .filter(|reason| *reason != Reason::AlreadyMirrored)
        {
            Some(reason) => (reason.explanation(), set_image()),
            None => (
                "try the mirror from the node; a second `to` in its rule would take over",
                try_registry(&host),
            ),
        },
    };
    (advice.into(), fix)
}
