//! Reads the files that commands are given; `-` is standard input.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const MAX_BYTES: u64 = 256 << 20;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> = if is_stdin(path) {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "it is over the limit of {} MiB",
            MAX_BYTES >> 20
        );
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", name(path)))
}
