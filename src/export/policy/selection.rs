//! Which namespaces and Pods the policy sees.

use crate::export::string;
use crate::pod::{MODE_LABEL, Mode};
use crate::rules::{Selector, Test};

/// The chart's `allNamespaces`, `namespaceSelector` and `objectSelector`.
#[derive(Default)]
pub struct Selection {
    pub all_namespaces: bool,
    pub namespaces: Option<Selector>,
    pub pods: Option<Selector>,
}

impl Selection {
    pub(super) fn unlabelled_mode(&self) -> &'static str {
        Mode::of_namespace(None, self.all_namespaces).as_str()
    }

    pub(super) fn namespace_expressions(&self) -> String {
        let words = |modes: [Mode; 2]| modes.map(|mode| mode.as_str().to_owned()).into();
        // No selector says "one of these, or no label", so the program passes over a mistyped mode.
        let modes = if self.all_namespaces {
            Test::NotIn(words([Mode::Audit, Mode::Skip]))
        } else {
            Test::In(words([Mode::Rewrite, Mode::Enforce]))
        };
        narrowed(expression(MODE_LABEL, &modes), self.namespaces.as_ref())
    }

    pub(super) fn pod_expressions(&self) -> String {
        let not_ours = Test::NotIn(vec!["mirrorhook".into()]);
        narrowed(
            expression("app.kubernetes.io/name", &not_ours),
            self.pods.as_ref(),
        )
    }
}

fn narrowed(mut lines: String, selector: Option<&Selector>) -> String {
    for requirement in selector.iter().flat_map(|selector| selector.requirements()) {
        let line = expression(&requirement.key, &requirement.test);
        if !lines.contains(&line) {
            lines += &line;
        }
    }
    lines
}

fn expression(key: &str, test: &Test) -> String {
    let with_values = |operator: &str, values: &[String]| {
        let values: Vec<String> = values.iter().map(|value| string(value)).collect();
        format!("{operator}, values: [{}]", values.join(", "))
    };
    let operator = match test {
        Test::In(values) => with_values("In", values),
        Test::NotIn(values) => with_values("NotIn", values),
        Test::Exists => "Exists".into(),
        Test::DoesNotExist => "DoesNotExist".into(),
    };
    format!("        - {{key: {}, operator: {operator}}}\n", string(key))
}
