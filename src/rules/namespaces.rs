//! Picks among the rules of one `from` by namespace, and refuses any two that could tie.

use std::collections::BTreeMap;

#[derive(Debug)]
pub struct ByNamespace<T> {
    everywhere: Option<T>,
    named: BTreeMap<String, T>,
    patterns: Vec<(String, T)>,
}

impl<T> Default for ByNamespace<T> {
    fn default() -> Self {
        Self {
            everywhere: None,
            named: BTreeMap::new(),
            patterns: Vec::new(),
        }
    }
}

impl<T> ByNamespace<T> {
    pub fn get(&self, namespace: &str) -> Option<&T> {
        let by_pattern = || {
            self.patterns
                .iter()
                .find(|(pattern, _)| matches(pattern, namespace))
                .map(|(_, item)| item)
        };
        self.named
            .get(namespace)
            .or_else(by_pattern)
            .or(self.everywhere.as_ref())
    }

    /// An item, other than `is_same` ones, that some namespace would share with `scope`.
    pub fn rival(&self, scope: Option<&str>, is_same: impl Fn(&T) -> bool) -> Option<&T> {
        let Some(scope) = scope else {
            return self.everywhere.as_ref().filter(|item| !is_same(item));
        };
        let start = scope.split('*').next().unwrap_or_default();
        let named = self
            .named
            .range(start.to_owned()..)
            .take_while(|(name, _)| {
                if start == scope {
                    *name == scope
                } else {
                    name.starts_with(start)
                }
            })
            .filter(|(name, _)| matches(scope, name))
            .map(|(_, item)| item);
        let patterns = self
            .patterns
            .iter()
            .filter(|(pattern, _)| overlap(pattern, scope))
            .map(|(_, item)| item);
        named.chain(patterns).find(|item| !is_same(item))
    }

    pub fn insert(&mut self, scope: Option<&str>, item: T) {
        match scope {
            None => self.everywhere = Some(item),
            Some(pattern) if pattern.contains('*') => self.patterns.push((pattern.into(), item)),
            Some(name) => drop(self.named.insert(name.into(), item)),
        }
    }

    pub fn pattern_count(&self) -> usize {
        self.patterns.len()
    }
}

pub fn is_valid(scope: &str) -> bool {
    (1..=63).contains(&scope.len())
        && scope
            .bytes()
            .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'*'))
}

fn ends(pattern: &str) -> Option<(&str, &str)> {
    Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, end)) = ends(pattern) else {
        return pattern == name;
    };
    let middle = name
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end));
    let mut parts = pattern.split('*');
    parts.next();
    parts.next_back();
    middle
        .and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// Between two patterns only the ends matter: a long enough name holds both middles.
fn overlap(pattern: &str, scope: &str) -> bool {
    let (Some((a, y)), Some((b, z))) = (ends(pattern), ends(scope)) else {
        return matches(pattern, scope);
    };
    (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
}
