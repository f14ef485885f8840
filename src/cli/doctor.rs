//! `mirrorhook doctor`

use super::Verdict;
use super::options::{self, ClusterAccess, Read, RulesSource};
use super::output::{self, Format};
use crate::doctor;

#[derive(clap::Args)]
pub struct Doctor {
    /// Look only at this namespace [default: all]
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// Look at all namespaces, as it does by default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    source: RulesSource,
    #[command(flatten)]
    cluster: ClusterAccess,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<Verdict> {
        let rules = self.source.given()?.map(Read::valid).transpose()?;
        let question = doctor::Question {
            namespace: self.namespace,
            rules,
            mirror: self.source.mirror,
        };
        let report = doctor::examine(&self.cluster.connect().await?, question).await?;
        match self.output {
            Format::Json => output::json(&report)?,
            Format::Text => output::print(doctor::render(&report))?,
        }
        Ok(Verdict::problem_if(report.has_problem()))
    }
}
