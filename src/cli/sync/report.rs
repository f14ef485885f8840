//! What `mirrorhook sync` prints: a line for each image as it ends, and a summary.

use indicatif::{HumanBytes, MultiProgress};
use serde_json::json;

use crate::cli::Verdict;
use crate::cli::output::{self, Format};
use crate::sync::run::{Blobs, Outcome, Task};
use crate::text::{Printable, counted};

#[derive(serde::Serialize)]
struct Row {
    image: String,
    destination: Option<String>,
    status: &'static str,
    detail: Option<String>,
}

pub struct Report {
    is_json: bool,
    pub bars: MultiProgress,
    rows: Vec<Row>,
}

impl Report {
    pub fn new(format: Format) -> Self {
        Self {
            is_json: format == Format::Json,
            bars: MultiProgress::new(),
            rows: Vec::new(),
        }
    }

    pub fn add_outcome(&mut self, task: &Task<'_>, outcome: &Outcome) {
        let (status, detail) = match outcome {
            Outcome::Copied => ("copied", None),
            Outcome::Present => ("present", None),
            Outcome::Lacking(what) => ("missing", Some(&**what)),
            Outcome::Failed(why) => ("failed", Some(&**why)),
        };
        self.add(
            task.image,
            Some(task.destination).filter(|destination| *destination != task.image),
            status,
            detail,
        );
    }

    pub fn add(
        &mut self,
        image: &str,
        destination: Option<&str>,
        status: &'static str,
        detail: Option<&str>,
    ) {
        let after = |separator: &str, text: Option<&str>| {
            text.map(|text| format!("{separator}{text}"))
                .unwrap_or_default()
        };
        let line = format!(
            "{status:7} {image}{}{}",
            after(" -> ", destination),
            after(": ", detail)
        );
        // Copying goes on without a reader; the summary reports the closed pipe.
        self.bars.suspend(|| match status {
            "failed" => output::note(&line),
            _ if self.is_json => {}
            _ => drop(output::print(format!("{}\n", Printable(&line, 2000)))),
        });
        self.rows.push(Row {
            image: image.into(),
            destination: destination.map(String::from),
            status,
            detail: detail.map(String::from),
        });
    }

    pub fn finish(mut self, blobs: Option<Blobs>) -> anyhow::Result<Verdict> {
        self.rows
            .sort_by(|a, b| (&a.image, &a.destination).cmp(&(&b.image, &b.destination)));
        let count = |status: &str| self.rows.iter().filter(|row| row.status == status).count();
        if self.is_json {
            output::json(&json!({"images": self.rows, "blobs": blobs}))?;
        } else {
            let first = if blobs.is_some() { "copied" } else { "missing" };
            let images = [first, "present", "skipped", "failed"]
                .map(|status| format!("{} {status}", count(status)))
                .join(", ");
            let blobs = blobs.map(
                |Blobs {
                     copied,
                     mounted,
                     present,
                     bytes,
                 }| {
                    format!(
                        "; {} moved ({}), {mounted} mounted, {present} present",
                        counted(copied, "blob"),
                        HumanBytes(bytes)
                    )
                },
            );
            output::print(format!("{images}{}\n", blobs.unwrap_or_default()))?;
        }
        Ok(Verdict::problem_if(count("failed") + count("missing") > 0))
    }
}
