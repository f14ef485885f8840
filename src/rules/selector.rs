//! Label selectors, as `kubectl -l` takes them.

/// Matches when all of its requirements do.
#[derive(Clone, Debug)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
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

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn matches<'a>(&self, label: &impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.test.passes(label(&requirement.key)))
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let is_among = |values: &[String]| values.iter().any(|listed| Some(&**listed) == value);
        match self {
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
        }
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let with_set = term.strip_suffix(')').and_then(|open| open.split_once('('));
        let (key, test) = if let Some((head, set)) = with_set {
            let values = set.split(',').map(value).collect::<Option<_>>()?;
            match head.trim_end().rsplit_once(' ')? {
                (key, "in") => (key, Test::In(values)),
                (key, "notin") => (key, Test::NotIn(values)),
                _ => return None,
            }
        } else if let Some((key, text)) = term.split_once("!=") {
            (key, Test::NotIn(vec![value(text)?]))
        } else if let Some((key, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
            (key, Test::In(vec![value(text)?]))
        } else if let Some(key) = term.strip_prefix('!') {
            (key, Test::DoesNotExist)
        } else {
            (term, Test::Exists)
        };
        let key = key.trim();
        if !key
            .splitn(2, '/')
            .all(|part| !part.is_empty() && is_name(part))
        {
            return None;
        }
        Some(Self {
            key: key.into(),
            test,
        })
    }
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    is_name(text).then(|| text.to_owned())
}

fn is_name(name: &str) -> bool {
    name.bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}
