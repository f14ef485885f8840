//! Logs and counts what a review did. Names and images are logged; the rest of a request never is.

use tracing::{info, warn};

use super::metrics::Metrics;
use crate::admission::{Change, ChangeKind, Outcome};
use crate::pod::Mode;
use crate::text::Printable;

const MAX_LOGGED_CHANGES: usize = 20;

pub fn images(metrics: &Metrics, mode: Mode, outcome: &Outcome<'_>) {
    if outcome.is_dry_run {
        return;
    }
    let counted_as = if mode == Mode::Audit {
        Mode::Audit
    } else {
        Mode::Rewrite
    };
    for change in &outcome.changes {
        if let ChangeKind::Rewritten { from, to } = change.kind {
            metrics
                .rewrites
                .with_label_values(&[from, to, counted_as.as_str()])
                .inc();
        }
    }
    for reason in &outcome.skips {
        metrics.skips.with_label_values(&[reason.as_str()]).inc();
    }

    let (namespace, pod) = (clip(&outcome.namespace), clip(&outcome.pod));
    if !outcome.changes.is_empty() {
        let message = match outcome.changes.first().map(|change| change.kind) {
            _ if mode == Mode::Audit => "would rewrite",
            Some(ChangeKind::Moved) => "moving",
            Some(ChangeKind::Held) => "kept the rewrite",
            _ => "rewrote",
        };
        info!(
            namespace,
            pod,
            mode = mode.as_str(),
            images = describe(&outcome.changes),
            "{message}"
        );
    } else if let Some(warning) = outcome.response.warnings.first() {
        warn!(namespace, pod, "{warning}");
    }
}

pub fn verdict(metrics: &Metrics, outcome: &Outcome<'_>) {
    if let Some(denial) = &outcome.response.denial
        && !outcome.is_dry_run
    {
        metrics.denials.inc();
        warn!(namespace = clip(&outcome.namespace), pod = clip(&outcome.pod), why = %Printable(denial, 2000), "denied");
    }
}

/// Nothing has validated a Pod by the time we see it, so its names may be any length.
fn clip(text: &str) -> &str {
    (0..=text.len().min(400))
        .rev()
        .find_map(|end| text.get(..end))
        .unwrap_or_default()
}

fn describe(changes: &[Change<'_>]) -> String {
    let mut text = String::with_capacity(1024);
    for Change {
        container,
        before,
        after,
        ..
    } in changes.iter().take(MAX_LOGGED_CHANGES)
    {
        let separator = if text.is_empty() { "" } else { ", " };
        text.extend([
            separator,
            clip(container),
            ": ",
            clip(before),
            " -> ",
            clip(after),
        ]);
    }
    if changes.len() > MAX_LOGGED_CHANGES {
        text += &format!(", and {} more", changes.len() - MAX_LOGGED_CHANGES);
    }
    text
}
