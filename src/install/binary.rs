//! A build of mirrorhook, and whether it can run alone in an image.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};

const MAX_BYTES: u64 = 512 << 20;
/// The program header that names a dynamic loader.
const INTERPRETER: usize = 3;
/// Before 2.34, a static glibc loads its DNS resolver from a file that our image lacks.
const OLDEST_GLIBC_MINOR: u32 = 34;

pub struct Binary {
    /// As Kubernetes names it.
    pub architecture: &'static str,
    pub bytes: Vec<u8>,
}

impl Binary {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(bytes).map_err(|why| anyhow::anyhow!("{} {why}", path.display()))
    }

    /// The program that is running.
    pub fn own() -> anyhow::Result<Self> {
        Self::read(&std::env::current_exe()?)
    }

    fn parse(bytes: Vec<u8>) -> anyhow::Result<Self> {
        ensure!(
            bytes.starts_with(b"\x7fELF\x02\x01"),
            "is not a 64-bit Linux program"
        );
        ensure!(
            (bytes.len() as u64) < MAX_BYTES,
            "is over the limit of {} MiB",
            MAX_BYTES >> 20
        );
        let architecture = match number(&bytes, 0x12, 2) {
            Some(62) => "amd64",
            Some(183) => "arm64",
            _ => bail!("is built for neither amd64 nor arm64"),
        };
        let segments = segment_kinds(&bytes).context("is cut short")?;
        ensure!(
            !segments.contains(&INTERPRETER),
            "is not static, so it cannot run alone in an image"
        );
        if let Some(minor) = glibc_minor(&bytes).filter(|minor| *minor < OLDEST_GLIBC_MINOR) {
            bail!(
                "holds glibc 2.{minor}, which resolves no names in an image; it takes 2.{OLDEST_GLIBC_MINOR} or later"
            );
        }
        Ok(Self {
            architecture,
            bytes,
        })
    }
}

/// A little-endian field.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    let field = bytes.get(at..at.checked_add(width)?)?;
    let value = field
        .iter()
        .rfold(0, |value, byte| value << 8 | u64::from(*byte));
    value.try_into().ok()
}

/// `None` if a segment lies past the end, as after a broken download.
fn segment_kinds(bytes: &[u8]) -> Option<Vec<usize>> {
    let table = bytes.get(number(bytes, 0x20, 8)?..)?;
    let entry_size = number(bytes, 0x36, 2)?;
    let mut kinds = Vec::new();
    for index in 0..number(bytes, 0x38, 2)? {
        let entry = table.get(index * entry_size..)?;
        let start = number(entry, 0x08, 8)?;
        bytes.get(start..start.checked_add(number(entry, 0x20, 8)?)?)?;
        kinds.push(number(entry, 0, 4)?);
    }
    Some(kinds)
}

/// From glibc's banner, which is linked in because Rust asks for its version. musl has none.
fn glibc_minor(bytes: &[u8]) -> Option<u32> {
    let strings = bytes.split(|byte| *byte == 0);
    let mut banners = strings.filter(|string| string.starts_with(b"GNU C Library "));
    banners.find_map(|banner| {
        let (_, version) = str::from_utf8(banner)
            .ok()?
            .split_once("release version 2.")?;
        version.split(['.', ',']).next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(machine: u8, segment: u8, text: &str) -> Vec<u8> {
        let mut bytes = vec![0; 120];
        bytes[..6].copy_from_slice(b"\x7fELF\x02\x01");
        for (at, value) in [
            (0x12, machine),
            (0x20, 64),
            (0x36, 56),
            (0x38, 1),
            (64, segment),
            (96, 120),
        ] {
            bytes[at] = value;
        }
        bytes.extend(format!("{text}\0").bytes());
        bytes
    }

    #[test]
    fn only_a_whole_static_program_with_a_resolver_passes() {
        let architecture = |bytes| Binary::parse(bytes).unwrap().architecture;
        assert_eq!(
            architecture(program(
                62,
                1,
                "GNU C Library (GNU libc) stable release version 2.34.\n"
            )),
            "amd64"
        );
        assert_eq!(architecture(program(183, 1, "")), "arm64");
        for (bytes, expected) in [
            (b"#!/bin/sh".to_vec(), "not a 64-bit Linux program"),
            (program(243, 1, ""), "neither amd64 nor arm64"),
            (program(62, 3, ""), "not static"),
            (
                program(
                    62,
                    1,
                    "GNU C Library (Debian GLIBC 2.31-13) stable release version 2.31.\n",
                ),
                "resolves no names",
            ),
            (program(62, 1, "")[..110].to_vec(), "cut short"),
        ] {
            let error = Binary::parse(bytes).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
