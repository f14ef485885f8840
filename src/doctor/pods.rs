//! Sorts Pods into those that cannot pull, those that fail otherwise, and those that bypass the mirror.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::patient::{Patient, Symptom};
use super::report::{Ailing, Bypass, Group, Report, Stuck};
use super::{Scene, fixes};
use crate::cluster::api::ApiError;
use crate::cluster::list::whole;
use crate::cluster::{Collection, NAME};
use crate::healing::Sources;
use crate::pod::pull_failure::Cause;
use crate::pod::{Mode, Place, Records, Slot};
use crate::rules::{Health, Reason, Rules, Selector};
use crate::text::Printable;

/// Each costs a request, for one Pod of a group.
const MAX_CLOSER_LOOKS: usize = 100;

/// By namespace, workload, and what sets the finding apart.
type Groups<'p, F> = BTreeMap<(&'p str, String, String), (Vec<&'p Patient>, F)>;

fn join<'p, F>(groups: &mut Groups<'p, F>, patient: &'p Patient, topic: String, finding: F) {
    let key = (&*patient.metadata().namespace, patient.workload(), topic);
    groups
        .entry(key)
        .or_insert((Vec::new(), finding))
        .0
        .push(patient);
}

fn group<F>(patients: &[&Patient], finding: F) -> Group<F> {
    let (namespace, workload) = patients
        .first()
        .map(|first| (first.metadata().namespace.clone(), first.workload()))
        .unwrap_or_default();
    Group {
        namespace,
        workload,
        pods: patients
            .iter()
            .map(|patient| patient.name().into())
            .collect(),
        finding,
    }
}

pub async fn examine(scene: &Scene<'_>, rules: &Rules, report: &mut Report) -> anyhow::Result<()> {
    let list = async |namespace| {
        scene
            .api
            .list(&Collection::live_pods(namespace), Patient::read)
            .await
    };
    let patients = match list(scene.question.namespace.as_deref()).await {
        Err(error) if error.code() == Some(403) && scene.question.namespace.is_none() => {
            report.seen::<()>(
                &format!("Pods outside {}", scene.api.namespace()),
                Err(error),
            );
            list(Some(scene.api.namespace())).await
        }
        listed => listed,
    };
    let patients = patients
        .map_err(|error| anyhow::anyhow!("cannot list Pods (try -n NAMESPACE): {error}"))?;

    let (mut stuck, mut ailing, mut bypassing) = (Groups::new(), Groups::new(), Groups::new());
    let selector = scene
        .installation
        .flag("--pod-selector")
        .and_then(Selector::parse);
    for patient in &patients {
        for (slot, message) in failing_pulls(patient) {
            join(
                &mut stuck,
                patient,
                format!("{} {}", slot.key(), slot.image),
                (slot, message.to_owned()),
            );
        }
        if let Some(symptom) = &patient.symptom {
            join(
                &mut ailing,
                patient,
                format!("{:?} {}", symptom.container, symptom.reason),
                symptom,
            );
        }
        if patient.is_running() && patient.metadata().label("app.kubernetes.io/name") != Some(NAME)
        {
            for (reason, images) in bypasses(scene, rules, patient, selector.as_ref()) {
                join(
                    &mut bypassing,
                    patient,
                    format!("{reason} {images:?}"),
                    (reason, images),
                );
            }
        }
    }

    let looks =
        stream::iter(ailing.into_values().enumerate()).map(async |(index, (patients, symptom))| {
            let first = patients.first().filter(|_| index < MAX_CLOSER_LOOKS);
            (
                futures_util::future::OptionFuture::from(
                    first.map(|first| closer_look(scene, first, symptom)),
                )
                .await,
                patients,
                symptom,
            )
        });
    for (clue, patients, symptom) in looks.buffered(8).collect::<Vec<_>>().await {
        let clue = clue
            .and_then(|clue| report.seen("logs or Events", clue))
            .unwrap_or_default();
        let Some(first) = patients.first() else {
            continue;
        };
        match image_behind(first, symptom, &clue) {
            Some((slot, cause)) => report.stuck.push(group(
                &patients,
                diagnose(scene, rules, first, &slot, cause, &clue),
            )),
            None if is_about_sandbox_image(&clue) => {
                report.stuck.push(group(&patients, fixes::sandbox(&clue)))
            }
            None => {
                let message = Printable(
                    [&*symptom.message, &clue]
                        .join(" | ")
                        .trim_matches([' ', '|']),
                    500,
                )
                .to_string();
                let (container, reason, fix) = (
                    symptom.container.clone(),
                    symptom.reason.clone(),
                    fixes::look_into(first, symptom),
                );
                report.not_an_image_problem.push(group(
                    &patients,
                    Ailing {
                        container,
                        reason,
                        message,
                        fix,
                    },
                ));
            }
        }
    }
    for (index, (patients, (slot, mut message))) in stuck.into_values().enumerate() {
        let Some(first) = patients.first() else {
            continue;
        };
        // Before 1.32 a back-off does not repeat the error.
        if Cause::of_message(&message) == Cause::Unknown && index < MAX_CLOSER_LOOKS {
            let events = report
                .seen("logs or Events", events(scene, first).await)
                .unwrap_or_default();
            let is_its_error = |event: &Event| {
                event
                    .message
                    .starts_with(&format!("Failed to pull image \"{}\"", slot.image))
            };
            message = events
                .into_iter()
                .rfind(is_its_error)
                .map_or(message, |event| event.message);
        }
        report.stuck.push(group(
            &patients,
            diagnose(
                scene,
                rules,
                first,
                &slot,
                Cause::of_message(&message),
                &message,
            ),
        ));
    }
    for (patients, (reason, images)) in bypassing.into_values() {
        let fix = patients
            .first()
            .and_then(|first| fixes::for_bypass(scene, first, reason));
        report.bypassing.push(group(
            &patients,
            Bypass {
                reason,
                images,
                fix,
            },
        ));
    }
    Ok(())
}

fn failing_pulls(patient: &Patient) -> Vec<(Slot<'_>, &str)> {
    let failures = patient
        .pod
        .waiting()
        .filter(|(_, waiting)| waiting.is_about_pulling());
    let blamed = failures.filter_map(|(name, waiting)| {
        let volume = patient
            .pod
            .slots()
            .find(|slot| slot.place == Place::Volume && waiting.fails_to_pull(slot.image));
        let slot = volume.or_else(|| {
            patient
                .pod
                .slots()
                .find(|slot| slot.place != Place::Volume && slot.name == name)
        })?;
        (slot.place != Place::EphemeralContainer).then_some((slot, &*waiting.message))
    });
    blamed.collect()
}

fn diagnose(
    scene: &Scene<'_>,
    rules: &Rules,
    patient: &Patient,
    slot: &Slot<'_>,
    cause: Cause,
    message: &str,
) -> Stuck {
    let (namespace, health, records) = (
        &patient.metadata().namespace,
        Health::default(),
        Records::read(&patient.pod),
    );
    let policy = scene.policy(namespace, rules, &health);
    let sources = Sources::of(
        &patient.pod,
        slot,
        records.original(slot),
        patient.pod.context(namespace, policy),
        policy,
    );
    let (advice, fix) = fixes::for_stuck(scene, rules, patient, slot, &sources, cause);
    Stuck {
        container: slot.key().into(),
        original: sources.original.into(),
        image: slot.image.into(),
        rule: sources.from.map(String::from),
        cause: cause.as_str(),
        message: Printable(message, 1000).to_string(),
        advice,
        fix,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    reason: String,
    message: String,
    last_timestamp: Option<String>,
}

/// Oldest first.
async fn events(scene: &Scene<'_>, patient: &Patient) -> Result<Vec<Event>, ApiError> {
    let pod = patient.metadata();
    let events = Collection::core("events", &pod.namespace)
        .matching(format!("involvedObject.uid={}", pod.uid));
    let mut events: Vec<Event> = scene.api.list(&events, whole).await?;
    events.retain(|event| !["Scheduled", "FailedScheduling"].contains(&&*event.reason));
    events.sort_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp));
    Ok(events)
}

/// The last line of its log, or else its last Event.
async fn closer_look(
    scene: &Scene<'_>,
    patient: &Patient,
    symptom: &Symptom,
) -> Result<String, ApiError> {
    let (true, Some(container)) = (symptom.has_run, &symptom.container) else {
        let events = if symptom.container.is_none() {
            events(scene, patient).await?
        } else {
            Vec::new()
        };
        return Ok(events
            .last()
            .map(|event| event.message.clone())
            .unwrap_or_default());
    };
    let pods = Collection::core("pods", &patient.metadata().namespace);
    let log = format!(
        "{}/{}/log?container={container}&tailLines=1&limitBytes=2000",
        pods.path(),
        patient.name()
    );
    let line = match scene.api.get_text(&format!("{log}&previous=true")).await {
        Ok(line) if !line.starts_with("unable to retrieve") => line,
        _ => scene.api.get_text(&log).await?,
    };
    Ok(line.trim().into())
}

/// Two image problems give no pull error: the wrong CPU, and a registry that never answers.
fn image_behind<'p>(
    patient: &'p Patient,
    symptom: &Symptom,
    clue: &str,
) -> Option<(Slot<'p>, Cause)> {
    if [clue, &symptom.message]
        .iter()
        .any(|text| text.contains("exec format error"))
    {
        return Some((
            patient
                .pod
                .slots()
                .find(|slot| Some(slot.name) == symptom.container.as_deref())?,
            Cause::WrongArchitecture,
        ));
    }
    Some((
        patient
            .pod
            .slots()
            .find(|slot| clue == format!("Pulling image \"{}\"", slot.image))?,
        Cause::Unreachable,
    ))
}

fn is_about_sandbox_image(clue: &str) -> bool {
    clue.contains("sandbox image")
}

/// The Pod's images that are on no mirror, by the reason.
fn bypasses(
    scene: &Scene<'_>,
    rules: &Rules,
    patient: &Patient,
    selector: Option<&Selector>,
) -> BTreeMap<&'static str, Vec<String>> {
    let (pod, health) = (patient.metadata(), Health::default());
    let context = patient
        .pod
        .context(&pod.namespace, scene.policy(&pod.namespace, rules, &health));
    let installed = scene
        .installation
        .webhooks
        .iter()
        .flatten()
        .find_map(|known| known.metadata.creation_timestamp.as_ref());
    let mut found: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for slot in patient
        .pod
        .slots()
        .filter(|slot| slot.place != Place::EphemeralContainer)
    {
        let decide = |context| rules.decide(slot.image, context, &health).choice().err();
        let reason = match (
            decide(crate::rules::Context::plain(&pod.namespace)),
            decide(slot.context(context)),
        ) {
            (Some(Reason::AlreadyMirrored), _) => continue,
            (Some(reason), _) | (_, Some(reason)) => reason.as_str(),
            _ if selector.is_some_and(|selector| !selector.matches(&|key| pod.label(key))) => {
                Reason::PodSkipped.as_str()
            }
            _ if scene
                .mode(&pod.namespace)
                .is_some_and(|mode| !Mode::rewrites(mode)) =>
            {
                fixes::NOT_OPTED_IN
            }
            _ if Records::read(&patient.pod).original(&slot) == Some(slot.image) => {
                Reason::Fallback.as_str()
            }
            _ if !scene.is_installed() || pod.creation_timestamp.as_ref() <= installed => {
                fixes::OLDER_THAN_INSTALL
            }
            _ => fixes::NOT_REWRITTEN,
        };
        let images = found.entry(reason).or_default();
        images.extend(Some(slot.image.to_owned()).filter(|image| !images.contains(image)));
    }
    found
}
