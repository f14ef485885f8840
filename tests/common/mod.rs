//! What the local and the cluster tests share.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_mirrorhook");

const DEADLINE: Duration = Duration::from_secs(90);

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// It must fail with this status, and say this.
    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(saying),
            "expected {code} and {saying:?}: {self:#?}"
        );
        self
    }
}

/// Runs a shell command in the repository, with the binary under test on the PATH.
pub fn run_with(script: &str, input: impl AsRef<[u8]>) -> Run {
    let folder = std::path::Path::new(BINARY).parent().unwrap().display();
    let mut child = Command::new("bash")
        .args(["-euo", "pipefail", "-c", script])
        .env(
            "PATH",
            format!("{folder}:{}", std::env::var("PATH").unwrap()),
        )
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Run {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn run(script: &str) -> Run {
    run_with(script, "")
}

#[track_caller]
pub fn sh(script: &str) -> String {
    run(script).ok().trim().to_owned()
}

#[track_caller]
fn wait(what: &str, mut holds: impl FnMut() -> bool) -> Duration {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < DEADLINE,
            "after {DEADLINE:?}, still waiting for: {what}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
    started.elapsed()
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    wait(what, holds);
}

/// Also prints how long it took. The benchmarks, not the tests, hold the times that the manual promises.
#[track_caller]
pub fn timed(what: &str, holds: impl FnMut() -> bool) {
    let took = wait(what, holds);
    println!("    {what}: {:.1} s", took.as_secs_f64());
}

/// The sum of the series whose text starts with `mirrorhook_` and then `series`, if there are any.
pub fn metric(scrape: &str, series: &str) -> Option<f64> {
    let lines = scrape.lines().filter(|line| {
        line.strip_prefix("mirrorhook_")
            .is_some_and(|rest| rest.starts_with(series))
    });
    lines
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        .reduce(|a, b| a + b)
}

pub fn http_client() -> reqwest::blocking::ClientBuilder {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::blocking::Client::builder().no_proxy()
}
