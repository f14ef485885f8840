//! The AdmissionReview response, and the JSON patch inside it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::pod::wire::Text;

#[derive(Default)]
pub struct Response<'a> {
    uid: Text<'a>,
    pub patch: Patch,
    pub warnings: Vec<String>,
    pub denial: Option<String>,
}

impl<'a> Response<'a> {
    pub(super) fn allow(uid: Text<'a>) -> Self {
        Self {
            uid,
            ..Self::default()
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256 + self.patch.0.len() / 3 * 4);
        out.extend_from_slice(
            br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"#,
        );
        write_json(&mut out, &self.uid);
        match &self.denial {
            None => out.extend_from_slice(br#","allowed":true"#),
            Some(message) => {
                out.extend_from_slice(
                    br#","allowed":false,"status":{"code":403,"reason":"Forbidden","message":"#,
                );
                write_json(&mut out, message);
                out.push(b'}');
            }
        }
        if !self.patch.0.is_empty() {
            out.extend_from_slice(br#","patchType":"JSONPatch","patch":""#);
            write_base64(&mut out, &self.patch.0);
            out.push(b'"');
        }
        if !self.warnings.is_empty() {
            out.extend_from_slice(br#","warnings":"#);
            write_json(&mut out, &self.warnings);
        }
        out.extend_from_slice(b"}}");
        out
    }
}

/// A JSON patch, kept as its text: empty, or a whole array.
#[derive(Default)]
pub struct Patch(Vec<u8>);

impl Patch {
    pub(super) fn add(&mut self, pointer: &str, value: &(impl Serialize + ?Sized)) {
        self.push("add", pointer, Some(value));
    }

    pub(super) fn replace(&mut self, pointer: &str, value: &str) {
        self.push("replace", pointer, Some(value));
    }

    pub(super) fn remove(&mut self, pointer: &str) {
        self.push("remove", pointer, None::<&str>);
    }

    /// Pointers are made of our own constants and of numbers, so they need no escaping.
    fn push(&mut self, operation: &str, pointer: &str, value: Option<&(impl Serialize + ?Sized)>) {
        let separator = if self.0.pop().is_some() { "," } else { "[" };
        if self.0.is_empty() {
            self.0.reserve(1024);
        }
        for part in [
            separator,
            r#"{"op":""#,
            operation,
            r#"","path":""#,
            pointer,
            "\"",
        ] {
            self.0.extend_from_slice(part.as_bytes());
        }
        if let Some(value) = value {
            self.0.extend_from_slice(br#","value":"#);
            write_json(&mut self.0, value);
        }
        self.0.extend_from_slice(b"}]");
    }
}

fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // It fails only for want of room.
    let _ = BASE64_STANDARD.encode_slice(bytes, out.split_at_mut(start).1);
}

fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    // Strings and string-keyed maps cannot fail to serialise into memory.
    let _ = serde_json::to_writer(out, value);
}
