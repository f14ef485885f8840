//! The commands that the doctor suggests.
//!
//! They may be run much later, so each that could do harm checks first that it still cannot. Whatever
//! comes from the cluster goes in as one shell word. What only the user knows is a shell variable that
//! stops the command while it is unset.

use serde_json::json;

use super::layout::Layout;
use super::observed::ObservedPod;
use super::scene::{Installed, Scene};
use crate::cluster::NAME;
use crate::pod::{MODE_LABEL, Mode};
use crate::text::shell_word;

/// What to do, in words and as a command.
#[derive(Debug)]
pub struct Remedy {
    pub advice: String,
    pub fix: String,
}

impl Remedy {
    pub fn new(advice: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            advice: advice.into(),
            fix: fix.into(),
        }
    }
}

pub fn ask_for(variable: &str) -> String {
    format!("\"${{{variable}:?}}\"")
}

pub fn try_registry(host: &str) -> String {
    format!("curl -i {}", shell_word(&format!("https://{host}/v2/")))
}

/// With a fallback, so that a running workload whose image the mirror lacks can still restart.
pub fn rule_to(layout: &Layout) -> String {
    format!(
        "{{from: \"{}\", to: \"{}\", fallback: true}}",
        layout.from, layout.to
    )
}

impl Scene {
    pub fn kubectl(&self, namespace: &str) -> String {
        format!("kubectl{} -n {}", self.flags.cluster, shell_word(namespace))
    }

    pub fn our_kubectl(&self) -> String {
        self.kubectl(&self.our_namespace)
    }

    pub fn our_logs(&self) -> String {
        format!(
            "{} logs -l app.kubernetes.io/name={NAME}",
            self.our_kubectl()
        )
    }

    pub fn describe(&self, namespace: &str, object: &str) -> String {
        format!(
            "{} describe {}",
            self.kubectl(namespace),
            shell_word(object)
        )
    }

    /// `install` or `sync`, which talk to both the cluster and the registries.
    fn mirrorhook(&self, command: &str) -> String {
        format!(
            "mirrorhook {command}{}{}",
            self.flags.cluster, self.flags.registry
        )
    }

    /// Adds the cluster's flags to a command, which may end in one pipe or one redirection.
    pub fn in_this_cluster(&self, command: &str) -> String {
        let flags = &self.flags.cluster;
        match (command.rsplit_once(" | "), command.rsplit_once(" >")) {
            (Some((first, second)), _) => format!("{first}{flags} | {second}{flags}"),
            (None, Some((command, file))) => format!("{command}{flags} >{file}"),
            (None, None) => format!("{command}{flags}"),
        }
    }

    /// `more` is further flags, each after a space.
    pub fn install(&self, more: &str) -> String {
        let mut command = self.mirrorhook("install");
        if self.installed == Installed::No && self.flags.rules.is_empty() {
            command += &format!(" --mirror {}", ask_for("MIRROR"));
        } else if self.installed == Installed::No {
            command += &self.flags.rules;
        }
        command + more
    }

    /// Puts back a part that has been deleted.
    pub fn reinstall(&self) -> String {
        match self.installed {
            Installed::Otherwise => format!("kubectl{} apply -k deploy", self.flags.cluster),
            _ => self.install(""),
        }
    }

    pub fn edit_rules(&self) -> String {
        match self.installed {
            Installed::No => self.install(""),
            _ => format!(
                "{} edit configmap {}",
                self.our_kubectl(),
                shell_word(&self.config_map)
            ),
        }
    }

    /// `install` fills the mirror first, and keeps the rule in the release's values.
    pub fn add_rule(&self, rule: &str, opt_in: Option<&str>) -> String {
        let is_in_values = self.installed != Installed::Otherwise && self.config_map == NAME;
        if !is_in_values {
            return self.edit_rules();
        }
        let mut more = format!(" --rule {}", shell_word(rule));
        if let Some(namespace) = opt_in {
            more += &format!(" --opt-in {}", shell_word(namespace));
        }
        self.install(&more)
    }

    /// Copies only what the mirror lacks.
    pub fn sync(&self, namespace: &str, images: &[&str]) -> String {
        let images: Vec<String> = images.iter().map(|image| shell_word(image)).collect();
        format!(
            "{} -n {} {}",
            self.mirrorhook("sync"),
            shell_word(namespace),
            images.join(" ")
        )
    }

    pub fn check_mirror(&self, namespace: &str, images: &[&str]) -> String {
        format!("{} --check", self.sync(namespace, images))
    }

    pub fn label(&self, namespace: &str, mode: Mode) -> String {
        format!(
            "kubectl{} label --overwrite namespace {} {MODE_LABEL}={}",
            self.flags.cluster,
            shell_word(namespace),
            mode.as_str()
        )
    }

    /// The label sends every later Pod of the namespace to the mirror, so the mirror must have them all.
    pub fn opt_in(&self, namespace: &str, mode: Mode, must_copy: bool) -> String {
        if self.installed == Installed::No {
            return self.install(&format!(" --opt-in {}", shell_word(namespace)));
        }
        let mut fill = self.sync(namespace, &["--cluster"]);
        if !must_copy {
            fill += " --check";
        }
        format!("{fill} && {}", self.label(namespace, mode))
    }

    pub fn create_login(&self, namespace: &str, secret: &str, host: &str) -> String {
        format!(
            "{} create secret docker-registry {} --docker-server={} --docker-username={} --docker-password={}",
            self.kubectl(namespace),
            shell_word(secret),
            shell_word(host),
            ask_for("REGISTRY_USER"),
            ask_for("REGISTRY_PASSWORD")
        )
    }

    /// It fails if the ServiceAccount has gained pull Secrets, which the patch would replace.
    pub fn give_first_pull_secret(&self, pod: &ObservedPod, secret: &str) -> String {
        let path = "/imagePullSecrets";
        let patch = json!([{"op": "test", "path": path, "value": null},
            {"op": "add", "path": path, "value": [{"name": secret}]}]);
        format!(
            "{} patch serviceaccount {} --type=json -p {}",
            self.kubectl(pod.namespace()),
            shell_word(&pod.service_account),
            shell_word(&patch.to_string())
        )
    }

    /// Where a pull Secret of the rules is kept: a copy would only be overwritten.
    pub fn source_of_secret<'a>(&'a self, namespace: &'a str, secret: &str) -> &'a str {
        if self.copied_secrets.iter().any(|copied| copied == secret) {
            &self.our_namespace
        } else {
            namespace
        }
    }

    /// Replaces the Pods of this one's revision that have never started, and no others.
    /// `None` when every way would cost a Pod that runs, or a Job one of its tries.
    pub fn replace_stuck(&self, pod: &ObservedPod, has_running_sibling: bool) -> Option<String> {
        if !pod.is_pending() {
            return None;
        }
        let kubectl = self.kubectl(pod.namespace());
        let workload = shell_word(&pod.workload());
        Some(match pod.kind().as_str() {
            "job" if has_running_sibling => return None,
            // The Pods that a suspension removes do not count as failures.
            "job" => {
                let suspend = |on: bool| {
                    format!("{kubectl} patch {workload} -p '{{\"spec\":{{\"suspend\":{on}}}}}'")
                };
                let steps = [
                    format!(
                        "{kubectl} wait {workload} --for='jsonpath={{.status.ready}}=0' --timeout=0"
                    ),
                    suspend(true),
                    format!("{kubectl} wait {workload} --for=condition=Suspended"),
                    suspend(false),
                ];
                steps.join(" && ")
            }
            "pod" => {
                let steps = [
                    format!(
                        "{kubectl} wait {workload} --for='jsonpath={{.status.phase}}=Pending' --timeout=0"
                    ),
                    format!("{kubectl} get {workload} -o yaml | {kubectl} replace --force -f -"),
                ];
                steps.join(" && ")
            }
            // A StatefulSet's rollout waits for the stuck Pod, so `rollout restart` would do nothing.
            "deployment" | "statefulset" | "daemonset" | "replicaset" => {
                let which = match pod.revision_label() {
                    Some(label) => format!("-l {} --field-selector=", shell_word(&label)),
                    None => format!("--field-selector=metadata.name={},", shell_word(pod.name())),
                };
                format!("{kubectl} delete pod {which}status.phase=Pending")
            }
            // Another controller may count the Pod as failed, or never make it again.
            _ => return None,
        })
    }

    pub fn set_image(&self, pod: &ObservedPod, container: &str) -> String {
        let set_on = |object: &str| {
            format!(
                "{} set image {} {}={}",
                self.kubectl(pod.namespace()),
                shell_word(object),
                shell_word(container),
                ask_for("IMAGE")
            )
        };
        match (pod.kind().as_str(), self.replace_stuck(pod, false)) {
            ("statefulset", Some(replace)) => format!("{} && {replace}", set_on(&pod.workload())),
            ("deployment" | "daemonset" | "statefulset", _) => set_on(&pod.workload()),
            // A Job's template cannot change, but its Pod can.
            _ => set_on(&pod.object()),
        }
    }
}
