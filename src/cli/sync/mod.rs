//! `mirrorhook sync`

mod report;

use std::path::PathBuf;

use super::Verdict;
use super::images::Selection;
use super::output::{self, Format};
use crate::cluster::workloads;
use crate::image::Reference;
use crate::manifest::inventory::{Image, Inventory};
use crate::registry::folder::Folder;
use crate::registry::store::Store;
use crate::registry::{Client, Settings};
use crate::rules::{Context, Prefix, Reason, Rules};
use crate::sync::check::{self, Platform};
use crate::sync::run::{self, Outcome, Task};
use report::Report;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").args(["check", "save", "load"]))]
pub struct Sync {
    #[command(flatten)]
    selection: Selection,
    /// Copy nothing; report what the mirrors lack
    #[arg(long)]
    check: bool,
    /// Copy the images into this folder, an OCI image layout
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Copy from this folder: all that it holds, unless images are named
    #[arg(long, value_name = "DIR")]
    load: Option<PathBuf>,
    /// What --check looks for, such as linux/arm64 [default: the nodes' architectures]
    #[arg(long, value_delimiter = ',', requires = "check")]
    platform: Vec<Platform>,
    /// Also trust the CAs in this PEM file; may be repeated
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    /// Speak plain HTTP to this host; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = |host: &str| Prefix::parse(host).map(|prefix| prefix.registry))]
    plain_http: Vec<String>,
    /// How many blobs move at once
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u8).range(1..=32))]
    parallel: u8,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Sync {
    pub async fn run(self) -> anyhow::Result<Verdict> {
        let client = Client::new(&Settings {
            ca_files: self.ca_file.clone(),
            plain_http: self.plain_http.clone(),
        })?;
        let loaded = self.load.as_deref().map(Folder::open).transpose()?;
        let mut report = Report::new(self.output);
        let images = self.images(loaded.as_ref(), &mut report).await?;
        let saved = self.save.as_deref().map(Folder::create).transpose()?;

        let mut tasks = Vec::new();
        for image in &images {
            let task = |destination| Task {
                image: &image.name,
                destination,
                namespaces: &image.namespaces,
            };
            match image.reason {
                Some(reason) if reason.is_fault() => {
                    report.add(&image.name, None, "failed", Some(reason.explanation()))
                }
                Some(Reason::AlreadyMirrored) if self.check => tasks.push(task(&image.name)),
                Some(reason) => {
                    report.add(&image.name, None, "skipped", Some(reason.explanation()))
                }
                None if saved.is_some() => tasks.push(task(&image.name)),
                None => tasks.extend(
                    image
                        .destinations
                        .iter()
                        .map(|destination| task(destination)),
                ),
            }
        }
        let (parallel, bars) = (self.parallel.into(), report.bars.clone());
        let note = |task: &Task<'_>, outcome: Outcome| report.add_outcome(task, &outcome);
        let blobs = if self.check {
            check::check(&tasks, &client, &self.platforms().await, parallel, note).await;
            None
        } else {
            let store =
                |folder| Option::as_ref(folder).map_or(Store::Registry(&client), Store::Folder);
            Some(
                run::sync(
                    &tasks,
                    (store(&loaded), store(&saved)),
                    (parallel, bars),
                    note,
                )
                .await,
            )
        };
        report.finish(blobs)
    }

    async fn images(
        &self,
        loaded: Option<&Folder>,
        report: &mut Report,
    ) -> anyhow::Result<Vec<Image>> {
        let Selection {
            source,
            cluster,
            namespace,
            ..
        } = &self.selection;
        let Some(folder) = loaded.filter(|_| self.selection.is_empty()) else {
            self.selection.require()?;
            // The rules may exist only inside the gap.
            let saves_all = self.save.is_some()
                && !cluster
                && source.rules.is_none()
                && source.mirror.is_none();
            let rules = if saves_all {
                Rules::parse("rules: [{from: '*', to: any.invalid}]")?
            } else {
                self.selection.rules().await?
            };
            return self.selection.images(&rules).await;
        };
        let rules = self.selection.rules().await?;
        let mut inventory = Inventory::new(&rules);
        for (name, seen_in) in folder.contents() {
            if !Reference::parse(&name).is_ok_and(|reference| reference.host.is_some()) {
                report.add(
                    &name,
                    None,
                    "failed",
                    Some("its entry in the folder does not name a registry and repository"),
                );
                continue;
            }
            let seen_in =
                Some(seen_in).filter(|seen_in| !seen_in.is_empty() && namespace.is_none());
            let namespaces = seen_in
                .unwrap_or_else(|| vec![namespace.clone().unwrap_or_else(|| "default".into())]);
            namespaces
                .iter()
                .for_each(|namespace| inventory.add(&name, Context::plain(namespace)));
        }
        Ok(inventory.into_images())
    }

    async fn platforms(&self) -> Vec<Platform> {
        if !self.platform.is_empty() {
            return self.platform.clone();
        }
        let of_nodes = async {
            anyhow::Ok(workloads::architectures(&self.selection.access.connect().await?).await?)
        }
        .await;
        let why = of_nodes.as_ref().map_or_else(
            |error| format!("{error:#}"),
            |_| "the cluster has no nodes".into(),
        );
        let platforms: Vec<Platform> = of_nodes
            .iter()
            .flatten()
            .filter_map(|architecture| architecture.parse().ok())
            .collect();
        if platforms.is_empty() {
            output::note(&format!(
                "note: architectures are not checked; give --platform ({why})"
            ));
        }
        platforms
    }
}
