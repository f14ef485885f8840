//! `mirrorhook check`

use std::path::PathBuf;

use serde_json::json;

use super::Verdict;
use super::options::{ClusterAccess, Read, RulesSource};
use super::output::{self, Format};
use crate::text::{counted, printable};

#[derive(clap::Args)]
pub struct Check {
    /// The same as --rules
    #[arg(conflicts_with_all = ["rules", "mirror"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    source: RulesSource,
    #[command(flatten)]
    cluster: ClusterAccess,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Check {
    pub async fn run(mut self) -> anyhow::Result<Verdict> {
        self.source.rules = self.file.or(self.source.rules);
        let Read { name, rules } = self.source.given_or_installed(&self.cluster).await?;
        match (&rules, self.output) {
            (Ok(rules), Format::Json) => output::json(
                &json!({"valid": true, "rules": rules.count, "hash": rules.hash, "warnings": rules.warnings, "error": null}),
            )?,
            (Err(error), Format::Json) => {
                output::json(
                    &json!({"valid": false, "rules": null, "hash": null, "warnings": [], "error": error}),
                )?;
            }
            (Ok(rules), Format::Text) => {
                for warning in &rules.warnings {
                    output::note(&format!("warning: {warning}"));
                }
                let paused = if rules.paused { ", paused" } else { "" };
                output::print(format!(
                    "{}: valid, {}{paused}\n",
                    printable(&name),
                    counted(rules.count, "rule")
                ))?;
            }
            (Err(error), Format::Text) => output::note(&format!("{name}: {error}")),
        }
        Ok(Verdict::problem_if(rules.is_err()))
    }
}
