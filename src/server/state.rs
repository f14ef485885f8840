//! The snapshots that background tasks publish and requests read.

use std::sync::Arc;

use tokio::sync::watch;
use tracing::{error, info, warn};

use super::answers::Answers;
use super::body::Budget;
use super::drain::Drain;
use super::metrics::Metrics;
use crate::cluster::certificates::Serving;
use crate::rules::{Health, Rules, RulesError};

pub struct State {
    /// The last good rules.
    pub rules: watch::Sender<Option<Arc<Rules>>>,
    rules_problem: watch::Sender<String>,
    pub health: watch::Sender<Arc<Health>>,
    pub certificate: watch::Sender<Serving>,
    pub metrics: Metrics,
    pub drain: Arc<Drain>,
    pub(super) budget: Budget,
    pub(super) answers: Answers,
    pub(super) rules_check: Arc<tokio::sync::Mutex<()>>,
}

impl State {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            rules: watch::Sender::new(None),
            rules_problem: watch::Sender::new("they have not been read yet".into()),
            health: watch::Sender::default(),
            certificate: watch::Sender::new(Err("it has not been read or trusted yet".into())),
            metrics: Metrics::new()?,
            drain: Arc::default(),
            budget: Budget::default(),
            answers: Answers::default(),
            rules_check: Arc::default(),
        })
    }

    /// Puts valid rules in force. Invalid ones are reported, and change nothing else.
    pub fn offer_rules(&self, offered: Result<Rules, RulesError>) {
        let hash = offered.as_ref().ok().map(|rules| rules.hash.clone());
        match offered {
            Ok(rules) => {
                info!(
                    hash = rules.hash,
                    rules = rules.count,
                    paused = rules.paused,
                    "rules loaded"
                );
                for warning in rules.warnings.iter().take(10) {
                    warn!("{warning}");
                }
                self.rules.send_replace(Some(Arc::new(rules)));
            }
            Err(problem) => {
                let consequence = if self.rules.borrow().is_some() {
                    "keeping the last good ones"
                } else {
                    "not ready"
                };
                error!(%problem, "rules rejected; {consequence}");
                self.rules_problem.send_replace(problem.to_string());
            }
        }
        self.metrics.note_reload(hash.as_deref());
    }

    pub(super) fn readiness(&self) -> Result<(), String> {
        if self.drain.has_begun() {
            return Err("shutting down".into());
        }
        if self.rules.borrow().is_none() {
            return Err(format!("no valid rules: {}", *self.rules_problem.borrow()));
        }
        self.certificate
            .borrow()
            .as_ref()
            .map(drop)
            .map_err(|why| format!("no certificate: {why}"))
    }
}
