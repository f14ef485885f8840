//! The metrics of `sync --watch`. Label values come from fixed sets, never from a Pod.

use prometheus::core::Collector;
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder,
};

use super::queue::Counts;
use crate::registry::Cause;
use crate::sync::{Outcome, Status};

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    images: IntGaugeVec,
    over_limit: IntGauge,
    results: IntCounterVec,
    failures: IntCounterVec,
    warnings: IntCounter,
    bytes: IntCounter,
    /// 1 once the rules are read and the cluster is listed.
    pub ready: IntGauge,
    pub rules_valid: IntGauge,
    pub watch_up: IntGaugeVec,
    pub dropped_log_lines: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let labelled = |name, help, label| IntCounterVec::new(Opts::new(name, help), &[label]);
        let gauges = |name, help, label| IntGaugeVec::new(Opts::new(name, help), &[label]);
        let metrics = Self {
            registry: Registry::new_custom(Some("mirrorhook_sync".into()), None)?,
            images: gauges("images", "The images in use.", "state")?,
            over_limit: IntGauge::new(
                "objects_over_limit",
                "Objects with an image that the queue has no room for.",
            )?,
            results: labelled(
                "results_total",
                "Copies and checks that have ended.",
                "status",
            )?,
            failures: labelled(
                "failures_total",
                "Copies and checks that have failed.",
                "cause",
            )?,
            warnings: IntCounter::new(
                "warnings_total",
                "Signatures and the like that did not come along.",
            )?,
            bytes: IntCounter::new("copied_bytes_total", "Bytes of the blobs that were copied.")?,
            ready: IntGauge::new("ready", "Whether it has rules, and has listed the cluster.")?,
            rules_valid: IntGauge::new("rules_valid", "Whether the latest rules were accepted.")?,
            watch_up: gauges(
                "watch_up",
                "Whether a watch on the API server works.",
                "resource",
            )?,
            dropped_log_lines: IntCounter::new(
                "dropped_log_lines_total",
                "Log lines lost to a stalled reader.",
            )?,
        };
        let own = metrics.clone();
        let collectors: [Box<dyn Collector>; 10] = [
            Box::new(own.images),
            Box::new(own.over_limit),
            Box::new(own.results),
            Box::new(own.failures),
            Box::new(own.warnings),
            Box::new(own.bytes),
            Box::new(own.ready),
            Box::new(own.rules_valid),
            Box::new(own.watch_up),
            Box::new(own.dropped_log_lines),
        ];
        for collector in collectors {
            metrics.registry.register(collector)?;
        }
        // `increase` misses the first count of a series that did not start at zero.
        for status in ["copied", "present", "skipped", "failed"] {
            metrics.results.with_label_values(&[status]).reset();
        }
        for cause in Cause::ALL {
            metrics
                .failures
                .with_label_values(&[cause.as_str()])
                .reset();
        }
        metrics.set_queue(&Counts::default(), 0, 0);
        Ok(metrics)
    }

    pub(super) fn count(&self, outcome: &Outcome) {
        self.results
            .with_label_values(&[outcome.status.as_str()])
            .inc();
        self.warnings.inc_by(outcome.warnings.len() as u64);
        if let Status::Failed(failure) = &outcome.status {
            self.failures
                .with_label_values(&[failure.cause.as_str()])
                .inc();
        }
    }

    pub(super) fn set_queue(&self, counts: &Counts, over_limit: usize, copied_bytes: u64) {
        for (state, count) in [
            ("waiting", counts.waiting),
            ("copying", counts.copying),
            ("settled", counts.settled),
            ("failed", counts.failed),
        ] {
            self.images.with_label_values(&[state]).set(count as i64);
        }
        self.over_limit.set(over_limit as i64);
        self.bytes
            .inc_by(copied_bytes.saturating_sub(self.bytes.get()));
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
