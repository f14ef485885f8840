//! Writes JSON piece by piece, for the answers and log lines that every review makes.

use serde::Serialize;

pub fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // Strings, numbers and string-keyed maps cannot fail to serialise into memory.
    let _ = serde_json::to_writer(out, value);
}

/// As [`write`], and several times faster for text that needs no escapes, as names and images never do.
pub fn write_str(out: &mut Vec<u8>, text: &str) {
    let needs_escape = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\';
    // Unlike `any`, this has no early exit, so the compiler checks many bytes at once.
    let has_escapes = text
        .bytes()
        .fold(false, |found, byte| found | needs_escape(byte));
    if has_escapes {
        return write(out, text);
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

pub fn object_of_strings<'t>(entries: impl Iterator<Item = (&'t str, &'t str)>) -> String {
    let mut out = Vec::with_capacity(512);
    out.push(b'{');
    for (index, (key, value)) in entries.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_str(&mut out, key);
        out.push(b':');
        write_str(&mut out, value);
    }
    out.push(b'}');
    String::from_utf8(out).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_is_written_as_serde_json_writes_it() {
        for character in ('\0'..='\u{2100}').chain(['\u{1F600}']) {
            for padding in [0, 15, 100] {
                let text = format!("{}{character}", "a".repeat(padding));
                let mut written = Vec::new();
                write_str(&mut written, &text);
                assert_eq!(written, serde_json::to_vec(&text).unwrap(), "{text:?}");
            }
        }
    }
}
