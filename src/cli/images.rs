//! `mirrorhook images`, and the flags with which it and `sync` pick images.

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;

use super::options::{self, ClusterAccess, RulesSource};
use super::output::{self, Format};
use super::{Verdict, input};
use crate::cluster::workloads;
use crate::manifest::inventory::{Image, Inventory};
use crate::rules::{Context, Reason, Rules};
use crate::text::{self, printable};

#[derive(clap::Args)]
pub struct Selection {
    /// Images, as a Pod would name them
    #[arg(value_name = "IMAGE")]
    images: Vec<String>,
    /// Manifests, or a list with one image to a line; - is standard input; may be repeated
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The cluster's Pods, by their original images, and its workload templates
    #[arg(long)]
    pub cluster: bool,
    /// With --cluster, only this namespace; otherwise that of images which name none
    #[arg(short, long, value_parser = options::namespace)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub source: RulesSource,
    #[command(flatten)]
    pub access: ClusterAccess,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.file.is_empty() && !self.cluster
    }

    pub fn require(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.is_empty(),
            "name the images: IMAGE..., -f FILE or --cluster"
        );
        Ok(())
    }

    pub async fn rules(&self) -> anyhow::Result<Rules> {
        self.source.given_or_installed(&self.access).await?.valid()
    }

    pub async fn images(&self, rules: &Rules) -> anyhow::Result<Vec<Image>> {
        let (mut inventory, namespace) = (
            Inventory::new(rules),
            self.namespace.as_deref().unwrap_or("default"),
        );
        self.images
            .iter()
            .for_each(|image| inventory.add(image, Context::plain(namespace)));
        for file in &self.file {
            let name = input::name(file);
            let notes = inventory
                .add_file(&text::decode(&input::read(file)?).0, namespace)
                .context(name.clone())?;
            notes.about(&name).for_each(|note| output::note(&note));
        }
        if self.cluster {
            let add = |namespace: &str, pod: &_| inventory.add_pod(namespace, pod);
            workloads::pods_and_templates(
                &self.access.connect().await?,
                self.namespace.as_deref(),
                add,
            )
            .await?;
        }
        let images = inventory.into_images();
        if images.is_empty() {
            output::note("note: no images were found");
        }
        Ok(images)
    }
}

#[derive(clap::Args)]
pub struct Images {
    #[command(flatten)]
    selection: Selection,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Images {
    pub async fn run(self) -> anyhow::Result<Verdict> {
        self.selection.require()?;
        let images = self
            .selection
            .images(&self.selection.rules().await?)
            .await?;
        if self.output == Format::Json {
            let entry = |image: &Image| json!({"image": image.name, "destinations": image.destinations, "reason": image.reason.map(Reason::as_str)});
            output::json(&images.iter().map(entry).collect::<Vec<_>>())?;
        } else {
            let line = |image: &Image| match image.reason {
                Some(reason) => format!("{} ({})\n", printable(&image.name), reason.as_str()),
                None => format!("{} -> {}\n", image.name, image.destinations.join(", ")),
            };
            output::print(images.iter().map(line).collect::<String>())?;
        }
        Ok(Verdict::problem_if(
            images
                .iter()
                .any(|image| image.reason.is_some_and(Reason::is_fault)),
        ))
    }
}
