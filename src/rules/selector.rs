//! Label selectors, as `kubectl -l` takes them.

#[derive(Debug)]
pub struct Selector(Vec<Requirement>);

#[derive(Debug)]
struct Requirement {
    key: String,
    /// `None` asks only whether the key is there.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn parse(text: &str) -> Option<Self> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        terms
            .map(|term| Requirement::parse(term.trim()))
            .collect::<Option<_>>()
            .map(Self)
    }

    pub fn matches<'a>(&self, label: &impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(
            |Requirement {
                 key,
                 values,
                 negated,
             }| {
                let is_listed = |value: &str| {
                    values
                        .as_ref()
                        .is_none_or(|values| values.iter().any(|v| v == value))
                };
                label(key).is_some_and(is_listed) != *negated
            },
        )
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, set)) =
            term.strip_suffix(')').and_then(|t| t.split_once('('))
        {
            let (key, operator) = head.trim_end().rsplit_once(' ')?;
            matches!(operator, "in" | "notin")
                .then(|| (key, Some(set.split(',').collect()), operator == "notin"))?
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, Some(vec![value]), true)
        } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
            (key, Some(vec![value]), false)
        } else {
            term.strip_prefix('!')
                .map_or((term, None, false), |key| (key, None, true))
        };
        let key = key.trim();
        let values: Option<Vec<String>> =
            values.map(|values| values.iter().map(|v| v.trim().to_owned()).collect());
        let is_name = |name: &str| {
            name.bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        let is_key = key
            .splitn(2, '/')
            .all(|part| !part.is_empty() && is_name(part));
        (is_key && values.iter().flatten().all(|value| is_name(value))).then(|| Self {
            key: key.into(),
            values,
            negated,
        })
    }
}
