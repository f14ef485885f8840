//! The distinct images of some Pods, and where the rules send each.

use std::collections::{BTreeMap, BTreeSet};

use super::Notes;
use super::tree::for_each_document;
use crate::image::Reference;
use crate::pod::{Mode, Place, Pod, Policy, Records};
use crate::rules::{Context, Health, Reason, Rules};
use crate::text::normalize;

#[derive(Debug, Default)]
pub struct Image {
    /// In full, or as it was written if it is not valid.
    pub name: String,
    pub namespaces: BTreeSet<String>,
    /// Each `to` of each rule that applies to it somewhere.
    pub destinations: Vec<String>,
    /// Why there are none.
    pub reason: Option<Reason>,
}

pub struct Inventory<'r> {
    rules: &'r Rules,
    images: BTreeMap<String, Image>,
}

impl<'r> Inventory<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        Self {
            rules,
            images: BTreeMap::new(),
        }
    }

    pub fn into_images(self) -> Vec<Image> {
        self.images.into_values().collect()
    }

    pub fn add(&mut self, written: &str, context: Context<'_>) {
        // A mirror is filled while the rules are paused, to be ready when they no longer are.
        let context = Context {
            exemption: context.exemption.filter(|reason| *reason != Reason::Paused),
            ..context
        };
        let decision = self.rules.decide(written, context, &Health::default());
        if decision
            .choice()
            .is_err_and(|reason| reason == Reason::Placeholder)
        {
            return;
        }
        let name = Reference::parse(written)
            .map_or_else(|_| written.into(), |reference| reference.in_full());
        let image = self.images.entry(name.clone()).or_insert_with(|| Image {
            name,
            ..Image::default()
        });
        image.namespaces.insert(context.namespace.into());
        for candidate in decision
            .candidates()
            .iter()
            .filter(|candidate| candidate.mirror.is_some())
        {
            let destination =
                Reference::parse(&candidate.image).map(|reference| reference.in_full());
            image.destinations.extend(
                destination
                    .ok()
                    .filter(|name| !image.destinations.contains(name)),
            );
        }
        image.reason = image
            .reason
            .or(decision.choice().err())
            .filter(|_| image.destinations.is_empty());
    }

    /// By the images that it was written with, where they are on record.
    pub fn add_pod(&mut self, namespace: &str, pod: &Pod) {
        let context = pod.context(
            namespace,
            Policy {
                rules: self.rules,
                health: &Health::default(),
                mode: Mode::Rewrite,
            },
        );
        let records = Records::read(pod);
        for slot in pod
            .slots()
            .filter(|slot| slot.place != Place::EphemeralContainer)
        {
            self.add(
                records.original(&slot).unwrap_or(slot.image),
                slot.context(context),
            );
        }
    }

    /// Manifests, or a list with one image to a line.
    pub fn add_file(&mut self, source: &str, namespace: &str) -> anyhow::Result<Notes> {
        let (source, mut notes) = (normalize(source), Notes::default());
        let lines = || {
            source
                .lines()
                .filter_map(|line| line.split('#').next().map(str::trim))
                .filter(|line| !line.is_empty())
        };
        let is_structure = |line: &str| {
            line.starts_with(['{', '%'])
                || line == "["
                || line.starts_with("[{")
                || line.contains(": ")
                || line.ends_with(':')
        };
        if !lines()
            .find(|line| *line != "---")
            .is_some_and(is_structure)
        {
            let images = lines()
                .filter(|line| *line != "---")
                .map(|line| line.trim_start_matches("- ").trim_matches(['"', '\'']));
            images.for_each(|image| self.add(image, Context::plain(namespace)));
            return Ok(notes);
        }
        for_each_document(&source, |root| {
            super::templates(root, &mut notes)?
                .iter()
                .for_each(|found| self.add_pod(found.namespace.unwrap_or(namespace), &found.pod));
            Ok(())
        })?;
        Ok(notes)
    }
}
