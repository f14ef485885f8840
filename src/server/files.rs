//! Reloads rules and certificates from files. Polling their contents works however they are replaced:
//! in place, by rename, or through a swapped symlink.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tracing::{error, info};

use super::State;
use crate::pki::Identity;
use crate::rules::{MAX_FILE_BYTES, Rules, RulesError};
use crate::text::printable;

const POLL: Duration = Duration::from_millis(250);

type Contents = Result<Vec<u8>, String>;

/// Reads one byte past the limit at most, which is enough for a reader to refuse the file.
pub fn read(path: &Path) -> Contents {
    let mut bytes = Vec::new();
    let result = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    result.map(|_| bytes).map_err(|error| {
        format!(
            "cannot read {}: {error}",
            printable(&path.to_string_lossy())
        )
    })
}

/// Calls `changed` once new contents have stayed the same for two polls, so a file caught half written is passed over.
fn follow<const N: usize>(
    paths: [PathBuf; N],
    mut known: [Contents; N],
    changed: impl Fn(&[Contents; N]) + Send + 'static,
) -> std::io::Result<()> {
    // A pipe can be read only once.
    if paths
        .iter()
        .any(|path| path.metadata().is_ok_and(|found| !found.is_file()))
    {
        return Ok(());
    }
    let poll = move || {
        let mut unsettled = None;
        loop {
            std::thread::sleep(POLL);
            let latest = paths.each_ref().map(|path| read(path));
            if unsettled.take().is_some_and(|earlier| earlier == latest) {
                changed(&latest);
                known = latest;
            } else if latest != known {
                unsettled = Some(latest);
            }
        }
    };
    std::thread::Builder::new()
        .name("files".into())
        .spawn(poll)
        .map(drop)
}

pub fn follow_rules(path: PathBuf, state: Arc<State>) -> std::io::Result<()> {
    let parse =
        |contents: &Contents| Rules::from_file(contents.as_ref().map_err(RulesError::unplaced)?);
    let first = read(&path);
    state.offer_rules(parse(&first));
    follow([path], [first], move |[contents]| {
        // `generate > rules.yaml` leaves the file empty for as long as it runs.
        let is_empty = contents.as_ref().is_ok_and(Vec::is_empty);
        let emptied = || RulesError::unplaced("the file is empty; write {} for the built-in rule");
        state.offer_rules(if is_empty {
            Err(emptied())
        } else {
            parse(contents)
        });
    })
}

pub fn follow_certificate(paths: [PathBuf; 2], state: Arc<State>) -> anyhow::Result<()> {
    let parse = |files: &[Contents; 2]| match files {
        [Ok(chain), Ok(key)] => Identity::from_pem(chain, key),
        [Err(why), _] | [_, Err(why)] => Err(anyhow!("{why}")),
    };
    let first = paths.each_ref().map(|path| read(path));
    drop(
        state
            .certificate
            .send_replace(Ok(parse(&first).context("--tls-cert and --tls-key")?)),
    );
    Ok(follow(paths, first, move |files| match parse(files) {
        Ok(identity) => {
            info!("certificate reloaded");
            drop(state.certificate.send_replace(Ok(identity)));
        }
        Err(problem) => error!(%problem, "certificate rejected; keeping the last good one"),
    })?)
}
