//! Passes over compact JSON. Each function returns what follows, or `None` unless all before is well formed.

/// Bounds the recursion. A Pod's managed fields are the deepest, at about a dozen levels.
const MAX_DEPTH: usize = 32;

#[inline(always)]
pub fn value(json: &[u8], depth: usize) -> Option<&[u8]> {
    match json {
        [b'"', rest @ ..] => string(rest),
        [b'{', b'}', rest @ ..] | [b'[', b']', rest @ ..] => Some(rest),
        [b'{', rest @ ..] if depth < MAX_DEPTH => entries(rest, depth + 1),
        [b'[', rest @ ..] if depth < MAX_DEPTH => items(rest, depth + 1),
        _ => number_or_word(json),
    }
}

fn number_or_word(json: &[u8]) -> Option<&[u8]> {
    match json {
        [b'0', rest @ ..] => Some(rest),
        [b'1'..=b'9', ..] => json.get(json.iter().position(|byte| !byte.is_ascii_digit())?..),
        [b't', ..] => json.strip_prefix(b"true"),
        [b'f', ..] => json.strip_prefix(b"false"),
        _ => json.strip_prefix(b"null"),
    }
}

fn entries(mut json: &[u8], depth: usize) -> Option<&[u8]> {
    loop {
        let after_key = string(json.strip_prefix(b"\"")?)?;
        match value(after_key.strip_prefix(b":")?, depth)? {
            [b',', rest @ ..] => json = rest,
            end => return end.strip_prefix(b"}"),
        }
    }
}

fn items(mut json: &[u8], depth: usize) -> Option<&[u8]> {
    loop {
        match value(json, depth)? {
            [b',', rest @ ..] => json = rest,
            end => return end.strip_prefix(b"]"),
        }
    }
}

/// From after its opening quote.
#[inline(always)]
pub fn string(mut json: &[u8]) -> Option<&[u8]> {
    loop {
        match plain_text(json) {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', rest @ ..] => json = escape(rest)?,
            _ => return None,
        }
    }
}

fn escape(json: &[u8]) -> Option<&[u8]> {
    match json {
        [
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
            rest @ ..,
        ] => Some(rest),
        [b'u', rest @ ..] => {
            let (digits, rest) = rest.split_first_chunk::<4>()?;
            digits.iter().all(u8::is_ascii_hexdigit).then_some(rest)
        }
        _ => None,
    }
}

/// Up to the first quote, backslash or control character. It tests eight bytes at a time.
#[inline(always)]
pub fn plain_text(mut json: &[u8]) -> &[u8] {
    let repeated = |byte: u8| u64::from_le_bytes([byte; 8]);
    // Sets the top bit of the first byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(repeated(limit)) & !word & repeated(0x80);
    while let Some((word, rest)) = json.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        let found =
            below(word ^ repeated(b'"'), 1) | below(word ^ repeated(b'\\'), 1) | below(word, b' ');
        if found != 0 {
            return json
                .get(found.trailing_zeros() as usize / 8..)
                .unwrap_or_default();
        }
        json = rest;
    }
    while let [byte, rest @ ..] = json
        && *byte >= b' '
        && !matches!(byte, b'"' | b'\\')
    {
        json = rest;
    }
    json
}
