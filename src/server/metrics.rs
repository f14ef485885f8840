//! The Prometheus metrics. Label values come from fixed sets or from the rules, never from a Pod.

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, TextEncoder,
};

use crate::pod::pull_failure::Cause;
use crate::rules::Reason;

const DURATION_BUCKETS: [f64; 11] = [
    0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0, 3.0,
];

pub struct Metrics {
    registry: Registry,
    pub(super) rewrites: IntCounterVec,
    pub(super) skips: IntCounterVec,
    pub(super) denials: IntCounter,
    pub(super) duration: HistogramVec,
    reloads: IntCounterVec,
    rules_valid: IntGauge,
    rules_info: IntGaugeVec,
    pub(super) certificate_expiry: IntGauge,
    pub mirror_up: IntGaugeVec,
    pub watch_up: IntGaugeVec,
    pub heals: IntCounterVec,
    pub evictions: IntCounter,
    pub stuck: IntGaugeVec,
    pub dropped_log_lines: IntCounter,
}

impl Metrics {
    pub(super) fn new() -> Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            collector: Result<C>,
        ) -> Result<C> {
            collector.and_then(|collector| {
                registry
                    .register(Box::new(collector.clone()))
                    .map(|()| collector)
            })
        }
        let registry = Registry::new_custom(Some("mirrorhook".into()), None)?;
        let counters = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauges =
            |name, help, label| add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let duration = HistogramOpts::new(
            "admission_duration_seconds",
            "Time to read and answer a review.",
        );

        gauges("build_info", "The running version.", "version")?
            .with_label_values(&[crate::VERSION])
            .set(1);
        let metrics = Self {
            rewrites: counters(
                "rewrites_total",
                "Images sent to a mirror.",
                &["from", "to", "mode"],
            )?,
            skips: counters("skips_total", "Images left alone.", &["reason"])?,
            denials: counter("denials_total", "Requests denied in enforce namespaces.")?,
            duration: add(
                &registry,
                HistogramVec::new(
                    duration.buckets(DURATION_BUCKETS.into()),
                    &["route", "code"],
                ),
            )?,
            reloads: counters(
                "rules_reloads_total",
                "Versions of the rules that were read.",
                &["result"],
            )?,
            rules_valid: gauge("rules_valid", "Whether the latest rules were accepted.")?,
            rules_info: gauges("rules_info", "The rules in force.", "hash")?,
            certificate_expiry: gauge(
                "certificate_expiry_timestamp_seconds",
                "When the served certificate expires.",
            )?,
            mirror_up: gauges("mirror_up", "Whether a mirror answers probes.", "registry")?,
            watch_up: gauges(
                "watch_up",
                "Whether a watch on the API server works.",
                "resource",
            )?,
            heals: counters(
                "heals_total",
                "Containers moved to another image.",
                &["cause"],
            )?,
            evictions: counter(
                "evictions_total",
                "Stuck Pods evicted so that a successor can start.",
            )?,
            stuck: gauges(
                "stuck_containers",
                "Containers that cannot pull and that no move can help.",
                "cause",
            )?,
            dropped_log_lines: counter(
                "dropped_log_lines_total",
                "Log lines lost to a stalled reader.",
            )?,
            registry,
        };
        // `increase` misses the first count of a series that did not start at zero.
        for reason in Reason::ALL {
            metrics.skips.with_label_values(&[reason.as_str()]).reset();
        }
        for cause in Cause::all() {
            metrics.heals.with_label_values(&[cause.as_str()]).reset();
        }
        for result in ["ok", "rejected"] {
            metrics.reloads.with_label_values(&[result]).reset();
        }
        Ok(metrics)
    }

    /// `hash` is `None` for rules that were rejected.
    pub(super) fn note_reload(&self, hash: Option<&str>) {
        self.reloads
            .with_label_values(&[hash.map_or("rejected", |_| "ok")])
            .inc();
        self.rules_valid.set(hash.is_some().into());
        if let Some(hash) = hash {
            self.rules_info.reset();
            self.rules_info.with_label_values(&[hash]).set(1);
        }
    }

    pub(super) fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
