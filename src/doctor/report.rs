//! The findings, in the shape that `-o json` prints.

use serde::Serialize;

use crate::cluster::api::ApiError;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub installation: Vec<Check>,
    pub stuck: Vec<Group<Stuck>>,
    pub not_an_image_problem: Vec<Group<Ailing>>,
    pub bypassing: Vec<Group<Bypass>>,
    /// What could not be read, and why.
    pub unseen: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
pub struct Check {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

/// One finding, shared by some Pods of one workload.
#[derive(Serialize)]
pub struct Group<F> {
    pub namespace: String,
    pub workload: String,
    pub pods: Vec<String>,
    #[serde(flatten)]
    pub finding: F,
}

#[derive(Serialize)]
pub struct Stuck {
    pub container: String,
    pub original: String,
    pub image: String,
    pub rule: Option<String>,
    pub cause: &'static str,
    pub message: String,
    pub advice: String,
    pub fix: String,
}

#[derive(Serialize)]
pub struct Ailing {
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
    pub fix: String,
}

#[derive(Serialize)]
pub struct Bypass {
    pub reason: &'static str,
    pub images: Vec<String>,
    pub fix: Option<String>,
}

impl Report {
    /// Bypassing the mirror may well be meant.
    pub fn has_problem(&self) -> bool {
        self.installation
            .iter()
            .any(|check| check.status == Status::Fail)
            || !self.stuck.is_empty()
            || !self.not_an_image_problem.is_empty()
    }

    pub fn ok(&mut self, check: &'static str, detail: impl Into<String>) {
        self.installation.push(Check {
            check,
            status: Status::Ok,
            detail: detail.into(),
            fix: None,
        });
    }

    pub fn flag(
        &mut self,
        status: Status,
        check: &'static str,
        detail: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.installation.push(Check {
            check,
            status,
            detail: detail.into(),
            fix: Some(fix.into()),
        });
    }

    pub fn seen<T>(&mut self, what: &str, result: Result<T, ApiError>) -> Option<T> {
        let is_new = !self.unseen.iter().any(|line| line.starts_with(what));
        result
            .map_err(|error| {
                self.unseen
                    .extend(is_new.then(|| format!("{what}: {error}")))
            })
            .ok()
    }
}
