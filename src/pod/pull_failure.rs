//! Reads the kubelet's word that a container cannot pull.

use super::{Str, Waiting};
use crate::image::Reference;

/// A label for people. Runtimes word their errors differently, so it never decides whether to heal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Blocked,
    RateLimited,
    Login,
    Missing,
    WrongArchitecture,
    Unreachable,
    UnknownCa,
    BadName,
    Unknown,
}

/// The first match wins. Each phrase has a space or colon, so that no image name can hold it.
const PHRASES: [(Cause, &[&str]); 8] = [
    (
        Cause::BadName,
        &["invalid reference format", "couldn't parse image"],
    ),
    (
        Cause::WrongArchitecture,
        &[
            "no match for platform",
            "no image found in",
            "no matching manifest for",
        ],
    ),
    (
        Cause::RateLimited,
        &["too many requests", "toomanyrequests: ", "rate limit"],
    ),
    (Cause::UnknownCa, &["x509: "]),
    (Cause::Blocked, &["403 forbidden", "403 (forbidden)"]),
    (
        Cause::Login,
        &[
            "401 unauthorized",
            "unauthorized: ",
            "no basic auth",
            "authorization failed",
            "access denied",
            "authentication required",
            "denied: ",
        ],
    ),
    (
        Cause::Missing,
        &["not found", "manifest unknown", "name unknown"],
    ),
    (
        Cause::Unreachable,
        &[
            "dial tcp",
            "connection re",
            "no such host",
            "i/o timeout",
            "handshake timeout",
            "deadline exceeded",
            "failed to do request",
            "internal server error",
            "bad gateway",
            "service unavailable",
            "gateway time",
        ],
    ),
];

impl Cause {
    pub fn all() -> impl Iterator<Item = Self> {
        PHRASES
            .iter()
            .map(|(cause, _)| *cause)
            .chain([Self::Unknown])
    }

    pub fn of_message(message: &str) -> Self {
        let message = message.to_ascii_lowercase();
        let found = PHRASES
            .iter()
            .find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase)));
        found.map_or(Self::Unknown, |(cause, _)| *cause)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::RateLimited => "rate-limited",
            Self::Login => "login",
            Self::Missing => "missing",
            Self::WrongArchitecture => "wrong-architecture",
            Self::Unreachable => "unreachable",
            Self::UnknownCa => "unknown-ca",
            Self::BadName => "bad-name",
            Self::Unknown => "unknown",
        }
    }
}

impl<S: Str> Waiting<S> {
    pub fn is_about_pulling(&self) -> bool {
        let reasons = [
            "ErrImagePull",
            "RegistryUnavailable",
            "SignatureValidationFailed",
            "InvalidImageName",
        ];
        self.is_back_off() || reasons.contains(&&*self.reason)
    }

    /// The kubelet is sitting out an earlier failure, and has not just tried.
    pub fn is_back_off(&self) -> bool {
        &*self.reason == "ImagePullBackOff"
    }

    /// The kubelet's own limit on pulls a second, which says nothing about the image.
    pub fn is_throttled(&self) -> bool {
        self.message.contains("pull QPS exceeded")
    }

    /// The previous image's error lingers after a move, so the message must name this one.
    pub fn fails_to_pull(&self, image: &str) -> bool {
        let parsed = Reference::parse(image);
        let is_image = |quoted: &str| {
            quoted == image
                || parsed.is_ok_and(|image| {
                    Reference::parse(quoted).is_ok_and(|q| image.is_reported_as(&q))
                })
        };
        let mut between_quotes = self.message.split('"');
        between_quotes.next();
        between_quotes.next_back();
        self.is_about_pulling()
            && !self.is_throttled()
            && between_quotes.any(|q| is_image(q.trim_end_matches('\\')))
    }
}
