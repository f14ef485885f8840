//! Reads request bodies within a fixed amount of memory. Large ones draw on their own share, so that
//! no number of them keeps an ordinary review waiting.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{StatusCode, Version};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const MAX_BODY: usize = 8 << 20;
/// Over HTTP/1.1 the limit on connections bounds these.
const SMALL: usize = 64 << 10;
const MEDIUM: usize = 1 << 20;
/// What an HTTP/2 stream costs before its body.
const STREAM: usize = 16 << 10;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub type Refusal = (StatusCode, &'static str);
const TOO_LARGE: Refusal = (
    StatusCode::PAYLOAD_TOO_LARGE,
    "the body is over the limit of 8 MiB\n",
);
const BUSY: Refusal = (
    StatusCode::SERVICE_UNAVAILABLE,
    "too many large bodies are in flight\n",
);
const TOO_SLOW: Refusal = (
    StatusCode::REQUEST_TIMEOUT,
    "the body did not arrive within 10 s\n",
);
const CUT: Refusal = (StatusCode::BAD_REQUEST, "the body ended early\n");

pub struct Budget {
    medium: Semaphore,
    large: Semaphore,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            medium: Semaphore::new(8 << 20),
            large: Semaphore::new(2 * MAX_BODY),
        }
    }
}

pub struct Received<'a> {
    pub bytes: Bytes,
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Budget {
    pub async fn read(&self, request: Request) -> Result<Received<'_>, Refusal> {
        let is_multiplexed = request.version() >= Version::HTTP_2;
        let mut body = request.into_body();
        let refusal = match timeout(READ_TIMEOUT, self.collect(&mut body, is_multiplexed)).await {
            Ok(Ok(received)) => return Ok(received),
            Ok(Err(refusal)) => refusal,
            Err(_) => return Err(TOO_SLOW),
        };
        // Closing on a client that is still sending would reset the connection, and lose it our answer.
        if !is_multiplexed {
            tokio::spawn(timeout(READ_TIMEOUT, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        Err(refusal)
    }

    async fn collect(
        &self,
        body: &mut Body,
        is_multiplexed: bool,
    ) -> Result<Received<'_>, Refusal> {
        let declared = body
            .size_hint()
            .exact()
            .map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let mut room = declared.unwrap_or(SMALL);
        let share = match room {
            0..=SMALL if !is_multiplexed => 0,
            0..=MEDIUM => room + STREAM,
            _ if room <= MAX_BODY => STREAM * usize::from(is_multiplexed),
            _ => return Err(TOO_LARGE),
        };
        let medium = (share > 0)
            .then(|| self.medium.try_acquire_many(share as u32))
            .transpose()
            .map_err(|_| BUSY)?;
        let mut large = if room > MEDIUM {
            Some(self.reserve_large(room).await?)
        } else {
            None
        };

        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.map_err(|_| CUT)?.into_data() else {
                continue;
            };
            if declared == Some(chunk.len()) {
                return Ok(Received {
                    bytes: chunk,
                    _permits: [medium, large],
                });
            }
            if whole.len() + chunk.len() > MAX_BODY {
                return Err(TOO_LARGE);
            }
            if whole.len() + chunk.len() > room {
                (room, large) = (MAX_BODY, Some(self.reserve_large(MAX_BODY).await?));
            }
            whole.reserve_exact(room - whole.len());
            whole.extend_from_slice(&chunk);
        }
        Ok(Received {
            bytes: whole.into(),
            _permits: [medium, large],
        })
    }

    async fn reserve_large(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        timeout(QUEUE_TIMEOUT, self.large.acquire_many(bytes as u32))
            .await
            .map_err(|_| BUSY)?
            .map_err(|_| BUSY)
    }
}
