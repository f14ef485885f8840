//! The AdmissionReview response, and the JSON patch inside it.

use base64::Engine;
use serde::Serialize;

use crate::json;
use crate::pod::wire::Text;
use crate::pod::{Place, Slot};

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
        json::write_str(&mut out, &self.uid);
        match &self.denial {
            None => out.extend_from_slice(br#","allowed":true"#),
            Some(message) => {
                out.extend_from_slice(
                    br#","allowed":false,"status":{"code":403,"reason":"Forbidden","message":"#,
                );
                json::write_str(&mut out, message);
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
            json::write(&mut out, &self.warnings);
        }
        out.extend_from_slice(b"}}");
        out
    }
}

/// A JSON patch, kept as its text: empty, or a whole array.
#[derive(Default)]
pub struct Patch(Vec<u8>);

/// Pointers are made of our own constants and of numbers, so they need no escaping.
impl Patch {
    pub(super) fn add(&mut self, pointer: &str, value: &(impl Serialize + ?Sized)) {
        self.begin_operation();
        self.push(r#"{"op":"add","path":""#);
        self.push(pointer);
        self.push(r#"","value":"#);
        json::write(&mut self.0, value);
        self.push("}]");
    }

    pub(super) fn replace_image(&mut self, slot: &Slot<'_>, image: &str) {
        self.begin_operation();
        self.push(r#"{"op":"replace","path":"/spec/"#);
        self.push(slot.place.list_key());
        self.push("/");
        json::write(&mut self.0, &slot.index);
        self.push("/image");
        if slot.place == Place::Volume {
            self.push("/reference");
        }
        self.push(r#"","value":"#);
        json::write_str(&mut self.0, image);
        self.push("}]");
    }

    pub(super) fn remove(&mut self, pointer: &str) {
        self.begin_operation();
        self.push(r#"{"op":"remove","path":""#);
        self.push(pointer);
        self.push(r#""}]"#);
    }

    fn begin_operation(&mut self) {
        if let Some(end_of_array) = self.0.last_mut() {
            *end_of_array = b',';
        } else {
            self.0.reserve(2048);
            self.push("[");
        }
    }

    fn push(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
static BASE64: std::sync::LazyLock<base64::engine::Simd> =
    std::sync::LazyLock::new(|| base64::engine::Simd::standard(Default::default()));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use base64::prelude::BASE64_STANDARD as BASE64;

fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // It fails only for want of room.
    let _ = BASE64.encode_slice(bytes, out.split_at_mut(start).1);
}
