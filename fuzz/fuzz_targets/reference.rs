//! Compares the parser with the same grammar written as regular expressions.
#![no_main]

use std::sync::LazyLock;

use mirrorhook_fuzz::image::{Reference, canonical_host};
use regex_lite::Regex;

static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
    let host = format!(r"(?:{label}(?:\.{label})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?");
    let component = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*";
    let digest = "sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}";
    Regex::new(&format!(
        r"^(?:{host}/)?({component}(?:/{component})*)(?::\w[\w.-]{{0,127}})?(?:@(?:{digest}))?$"
    ))
    .unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_host = |first: &str| {
        first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase())
    };
    let (host, rest) = text
        .split_once('/')
        .filter(|(first, _)| is_host(first))
        .unwrap_or(("docker.io", text));
    let implied = if canonical_host(host) == "docker.io" && !rest.contains('/') {
        "library/"
    } else {
        ""
    };
    let is_id = text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    let is_valid = !is_id
        && GRAMMAR
            .captures(&format!("{host}/{implied}{rest}"))
            .is_some_and(|parts| parts[1].len() <= 255);

    let parsed = Reference::parse(text);
    assert_eq!(parsed.is_ok(), is_valid, "{text:?}");
    if let Ok(Reference {
        host,
        path,
        version,
        ..
    }) = parsed
    {
        assert_eq!(
            format!(
                "{}{path}{version}",
                host.map(|host| format!("{host}/")).unwrap_or_default()
            ),
            text
        );
    }
});
