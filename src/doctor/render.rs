//! The report as tables. Colour follows the terminal and NO_COLOR.

use console::{Style, measure_text_width};

use super::report::{Group, Report, Status};
use crate::text::{Printable, counted};

const MAX_BYPASS_ROWS: usize = 50;

struct Row {
    cells: Vec<String>,
    /// Of the cell that says what is wrong.
    accent: (usize, Style),
    details: Vec<(&'static str, String)>,
}

fn table(out: &mut String, title: &str, header: &[&str], rows: Vec<Row>) {
    if rows.is_empty() {
        return;
    }
    let clean = |text: &str| Printable(text, 1200).to_string();
    let header = Row {
        cells: header.iter().map(|name| name.to_string()).collect(),
        accent: (0, Style::new()),
        details: Vec::new(),
    };
    let rows: Vec<Row> = [header].into_iter().chain(rows).collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.cells.get(column))
            .map(|cell| measure_text_width(&clean(cell)))
            .max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    *out += &format!("{}\n", Style::new().bold().apply_to(title));
    for Row {
        cells,
        accent,
        details,
    } in &rows
    {
        let mut line = String::new();
        for (column, (cell, width)) in cells
            .iter()
            .map(|cell| clean(cell))
            .zip(&widths)
            .enumerate()
        {
            let styled = if column == accent.0 {
                accent.1.apply_to(&cell).to_string()
            } else {
                cell.clone()
            };
            line += &format!(
                "  {styled}{}",
                " ".repeat(width.saturating_sub(measure_text_width(&cell)))
            );
        }
        *out += &format!("{}\n", line.trim_end());
        for (label, text) in details.iter().filter(|(_, text)| !text.is_empty()) {
            *out += &format!(
                "      {} {}\n",
                Style::new().dim().apply_to(format!("{label:8}")),
                clean(text)
            );
        }
    }
    out.push('\n');
}

fn row<F>(
    group: &Group<F>,
    finding: &str,
    last: &str,
    style: Style,
    details: Vec<(&'static str, String)>,
) -> Row {
    let cells = vec![
        group.namespace.clone(),
        group.workload.clone(),
        group.pods.len().to_string(),
        finding.into(),
        last.into(),
    ];
    Row {
        cells,
        accent: (3, style),
        details,
    }
}

pub fn render(report: &Report) -> String {
    let (red, yellow) = (Style::new().red(), Style::new().yellow());
    let mut out = String::new();

    let checks = report.installation.iter().map(|check| {
        let (word, style) = match check.status {
            Status::Ok => ("ok", Style::new().green()),
            Status::Warn => ("warn", yellow.clone()),
            Status::Fail => ("FAIL", red.clone()),
        };
        let details = vec![("fix", check.fix.clone().unwrap_or_default())];
        Row {
            cells: vec![word.into(), check.check.into(), check.detail.clone()],
            accent: (0, style),
            details,
        }
    });
    table(
        &mut out,
        "Installation",
        &["STATE", "CHECK", "DETAIL"],
        checks.collect(),
    );

    let stuck = report.stuck.iter().map(|group| {
        let stuck = &group.finding;
        let details = vec![
            ("original", stuck.original.clone()),
            ("current", stuck.image.clone()),
            (
                "rule",
                stuck
                    .rule
                    .as_ref()
                    .map_or("none".into(), |from| format!("from: {from}")),
            ),
            ("error", last_words(&stuck.message)),
            ("advice", stuck.advice.clone()),
            ("fix", stuck.fix.clone()),
        ];
        row(group, stuck.cause, &stuck.container, red.clone(), details)
    });
    table(
        &mut out,
        "Cannot pull",
        &["NAMESPACE", "WORKLOAD", "PODS", "CAUSE", "CONTAINER"],
        stuck.collect(),
    );

    let ailing = report.not_an_image_problem.iter().map(|group| {
        let ailing = &group.finding;
        let details = vec![
            ("says", ailing.message.clone()),
            ("see", ailing.fix.clone()),
        ];
        row(
            group,
            &ailing.reason,
            ailing.container.as_deref().unwrap_or("-"),
            yellow.clone(),
            details,
        )
    });
    table(
        &mut out,
        "Failing, but not an image problem",
        &["NAMESPACE", "WORKLOAD", "PODS", "REASON", "CONTAINER"],
        ailing.collect(),
    );

    let mut told = std::collections::HashSet::new();
    let bypassing = report.bypassing.iter().take(MAX_BYPASS_ROWS).map(|group| {
        let fix = group
            .finding
            .fix
            .clone()
            .filter(|fix| told.insert(fix.clone()))
            .unwrap_or_default();
        row(
            group,
            group.finding.reason,
            &group.finding.images.join(", "),
            yellow.clone(),
            vec![("fix", fix)],
        )
    });
    table(
        &mut out,
        "Running, but bypassing the mirror",
        &["NAMESPACE", "WORKLOAD", "PODS", "REASON", "IMAGES"],
        bypassing.collect(),
    );
    if let Some(more @ 1..) = report.bypassing.len().checked_sub(MAX_BYPASS_ROWS) {
        out += &format!("  ... and {more} more; narrow with -n, or use -o json\n\n");
    }

    report.unseen.iter().for_each(|what| {
        out += &format!(
            "{} {}\n",
            yellow.apply_to("Could not see"),
            Printable(what, 1200)
        )
    });
    out + &format!(
        "{} cannot pull, {} failing otherwise, {} bypassing the mirror.\n",
        counted(pods_in(&report.stuck), "Pod"),
        pods_in(&report.not_an_image_problem),
        pods_in(&report.bypassing)
    )
}

fn pods_in<F>(groups: &[Group<F>]) -> usize {
    let pods = groups
        .iter()
        .flat_map(|group| group.pods.iter().map(|pod| (&group.namespace, pod)));
    pods.collect::<std::collections::HashSet<_>>().len()
}

/// A kubelet's message starts by repeating the image, and ends with the cause.
fn last_words(message: &str) -> String {
    let cut = message
        .char_indices()
        .rev()
        .nth(110)
        .and_then(|(start, _)| message.get(start..));
    cut.map_or(message.into(), |end| {
        format!("...{}", end.split_once(' ').map_or(end, |(_, words)| words))
    })
}
