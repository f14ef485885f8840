//! `mirrorhook explain`

use std::fmt::Write;

use serde_json::json;

use super::Verdict;
use super::options::{self, ClusterAccess, RulesSource};
use super::output::{self, Format};
use crate::image::Reference;
use crate::rules::{Decision, Health, Reason};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Explain {
    /// Images, as a Pod would name them
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<String>,
    /// The Pod's namespace
    #[arg(short, long, default_value = "default", value_parser = options::namespace)]
    namespace: String,
    #[command(flatten)]
    source: RulesSource,
    #[command(flatten)]
    cluster: ClusterAccess,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<Verdict> {
        let rules = self
            .source
            .given_or_installed(&self.cluster)
            .await?
            .valid()?;
        let decide = |image: &String| {
            rules.decide(image, rules.context(&self.namespace), &Health::default())
        };
        let decisions: Vec<(&String, Decision<'_>)> = self
            .images
            .iter()
            .zip(self.images.iter().map(decide))
            .collect();
        match self.output {
            Format::Json => output::json(
                &decisions
                    .iter()
                    .map(|(image, decision)| as_json(image, decision))
                    .collect::<Vec<_>>(),
            )?,
            Format::Text => output::print(
                decisions
                    .iter()
                    .map(|(image, decision)| as_text(image, decision))
                    .collect::<Result<String, _>>()?,
            )?,
        }
        Ok(Verdict::problem_if(decisions.iter().any(
            |(_, decision)| decision.choice().is_err_and(Reason::is_fault),
        )))
    }
}

fn as_json(image: &str, decision: &Decision<'_>) -> serde_json::Value {
    json!({
        "image": image,
        "rewritten": decision.choice().ok().map(|(image, _)| image),
        "reason": decision.choice().err().map(Reason::as_str),
        "candidates": decision.candidates().iter().map(|candidate| &candidate.image).collect::<Vec<_>>(),
    })
}

fn as_text(image: &str, decision: &Decision<'_>) -> Result<String, std::fmt::Error> {
    let mut text = format!("{}\n", printable(image));
    if let Err(reason) = decision.choice() {
        let fault = Reference::parse(image)
            .err()
            .map(|fault| format!(": {fault}"))
            .unwrap_or_default();
        writeln!(
            text,
            "  unchanged ({}): {}{fault}",
            reason.as_str(),
            reason.explanation()
        )?;
    }
    for (index, candidate) in decision.candidates().iter().enumerate() {
        let note = match candidate.mirror.map(|mirror| &mirror.pull_secret) {
            None if candidate.position == 0 => " (the original)".into(),
            None => " (fallback)".into(),
            Some(secret) => secret
                .as_ref()
                .map(|secret| format!(" (pull Secret {secret})"))
                .unwrap_or_default(),
        };
        writeln!(
            text,
            "  {} {}{note}",
            if index == 0 { "->" } else { "or" },
            candidate.image
        )?;
    }
    decision
        .from()
        .map_or(Ok(()), |from| writeln!(text, "  by the rule from: {from}"))?;
    Ok(text)
}
