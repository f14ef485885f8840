//! Failures, and which are worth another try.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
const RETRIES: u32 = 5;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// How often it is worth trying again.
    pub retries: u32,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn lasting(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            retries: 0,
            retry_after: None,
        }
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self {
            retries: RETRIES,
            ..Self::lasting(message)
        }
    }

    /// For what is slow to fail, or seldom passes.
    pub fn once_more(message: impl Into<String>) -> Self {
        Self {
            retries: 1,
            ..Self::lasting(message)
        }
    }
}

pub async fn retrying<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut retries = 0;
    loop {
        let failure = match attempt().await {
            Err(failure) if retries < failure.retries => failure,
            result => return result,
        };
        let asked = failure.retry_after.unwrap_or_default();
        if asked > LONGEST_RETRY_AFTER {
            return Err(Failure::lasting(format!(
                "{failure}; it asks for a wait of {} s",
                asked.as_secs()
            )));
        }
        tokio::time::sleep(asked.max(FIRST_PAUSE * (1 << retries))).await;
        retries += 1;
    }
}
