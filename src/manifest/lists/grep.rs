//! The output of `grep image:`, with or without file names and line numbers.

use anyhow::ensure;

use super::{Listed, is_clearly_image, lines, may_be_image, unwrapped};
use crate::manifest::Notes;
use crate::manifest::mentions::keys::Role;
use crate::manifest::mentions::words::words;

pub fn is_output(text: &str) -> bool {
    let has = |line: &str, keys: &[&str]| {
        let line = line.to_ascii_lowercase();
        keys.iter().any(|key| line.contains(key))
    };
    let keys = ["image:", "image\":"];
    let other_keys = ["imagepull", "imageid", "image id:"];
    // What grep found may be in a comment.
    let is_match = |line: &str| has(line, &keys) || has(line, &other_keys);
    lines(text).all(|line| is_match(line.text) || is_match(line.comment))
        && lines(text).any(|line| has(line.text, &keys))
}

pub fn read(text: &str, notes: &mut Notes) -> anyhow::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for line in lines(text) {
        let words: Vec<_> = words(line.text, |_| true).collect();
        for (index, word) in words.iter().enumerate() {
            if word.text == ":"
                || !word
                    .key
                    .is_some_and(|key| matches!(Role::of(key), Role::Image | Role::Images))
            {
                continue;
            }
            let image = unwrapped(word.text);
            let ends_value = words
                .get(index + 1)
                .is_none_or(|next| next.text.ends_with(':'));
            if is_clearly_image(image) || (ends_value && may_be_image(image)) {
                listed.push(Listed::new(image, line.number));
            } else {
                notes.add(format!(
                    "line {}: this is not a valid image, and is passed over",
                    line.number
                ));
            }
        }
    }
    ensure!(
        !listed.is_empty(),
        "no `image:` here has an image after it; if these are a chart's templates, give the output of `helm template`"
    );
    Ok(listed)
}
