//! Recognises the regular expressions that only swap one path prefix for another.

use crate::image::is_path;

#[derive(Debug, PartialEq, Eq)]
pub struct PrefixChange {
    /// Each is empty, or starts with a slash.
    pub from: String,
    pub to: String,
    pub is_anchored: bool,
}

pub fn as_prefixes(pattern: &str, replacement: &str) -> Option<PrefixChange> {
    let body = pattern.strip_prefix('^').unwrap_or(pattern);
    let captured = [
        "(.*)", "(.+)", "(.*)$", "(.+)$", "(^.*)", "(^.*$)", "(^.+$)",
    ]
    .iter()
    .find_map(|rest| body.strip_suffix(rest));
    let to = match captured {
        Some(_) => replacement
            .strip_suffix("$1")
            .or_else(|| replacement.strip_suffix("${1}"))?,
        // Without a group, a bare pattern would be replaced wherever it occurs.
        None => Some(replacement).filter(|_| body != pattern || !body.is_empty())?,
    };
    let from = captured
        .unwrap_or(body)
        .replace("\\/", "/")
        .replace("\\.", ".")
        .replace("\\-", "-");
    let component = |prefix: &str| match prefix.strip_suffix('/') {
        Some(path) => is_path(path).then(|| format!("/{path}")),
        None => prefix.is_empty().then(String::new),
    };
    Some(PrefixChange {
        is_anchored: body != pattern || from.is_empty(),
        from: component(&from)?,
        to: component(to)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_components_at_the_start_carry_over() {
        for (pattern, replacement, expected) in [
            (
                "^rancher/(.*)",
                "mirror/rancher/$1",
                Some(("/rancher", "/mirror/rancher", true)),
            ),
            ("(.*)", "hub/${1}", Some(("", "/hub", true))),
            (r"^library\/(.+)$", "$1", Some(("/library", "", true))),
            ("^a/", "b/", Some(("/a", "/b", true))),
            ("a/(.*)", "b/$1", Some(("/a", "/b", false))),
            ("^ranch(.*)", "x$1", None),
            ("^(a|b)/(.*)", "c/$2", None),
            ("^a/(.*)", "b/$1-copy", None),
            ("^a/b$", "c/d", None),
        ] {
            let change = as_prefixes(pattern, replacement);
            assert_eq!(
                change.as_ref().map(|c| (&*c.from, &*c.to, c.is_anchored)),
                expected,
                "{pattern}"
            );
        }
    }
}
