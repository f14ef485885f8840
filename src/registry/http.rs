//! HTTP to registries: time-outs, redirects that carry no login, and what an error status means.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, StreamExt};
use reqwest::header::{AUTHORIZATION, LOCATION, RETRY_AFTER};
use reqwest::{Request, Response, StatusCode, Url};
use tokio::time::timeout;

use super::content::{self, Chunks};
use super::error::{Failure, Result};
use crate::image::canonical_host;
use crate::text::Printable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

pub struct Settings {
    pub ca_files: Vec<PathBuf>,
    pub plain_http: Vec<String>,
}

pub struct Http {
    pub client: reqwest::Client,
    plain_http: Vec<String>,
}

impl Http {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(super::trust::tls_config(&settings.ca_files)?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(super::USER_AGENT)
            .build()?;
        Ok(Self {
            client,
            plain_http: settings
                .plain_http
                .iter()
                .map(|host| canonical_host(host).into())
                .collect(),
        })
    }

    pub fn url(&self, registry: &str, path: &str) -> Result<Url> {
        let scheme = if self.plain_http.iter().any(|host| host == registry) {
            "http"
        } else {
            "https"
        };
        Url::parse(&format!(
            "{scheme}://{}/v2/{path}",
            super::endpoint(registry)
        ))
        .map_err(|error| Failure::lasting(format!("{registry}: {error}")))
    }

    /// Follows redirects. A login, in a header or a form, goes only to the origin that it was meant for.
    pub async fn send(&self, mut request: Request) -> Result<Response> {
        let origin = request.url().origin();
        for _ in 0..MAX_REDIRECTS {
            let (again, host) = (request.try_clone(), host_of(request.url()));
            let sent = self.client.execute(request);
            // Only a streamed body cannot be cloned, and its sender watches its progress.
            let response = match again {
                Some(_) => timeout(SILENCE_TIMEOUT, sent)
                    .await
                    .map_err(|_| Failure::once_more(format!("{host} does not answer")))?,
                None => sent.await,
            };
            let response = response.map_err(|error| transport_failure(&host, &error))?;
            let (Some(next), Some(again)) = (
                location(&response).filter(|_| response.status().is_redirection()),
                again,
            ) else {
                return Ok(response);
            };
            request = again;
            if next.origin() != origin {
                request.headers_mut().remove(AUTHORIZATION);
                if request.body().is_some() {
                    return Ok(response);
                }
            }
            *request.url_mut() = next;
        }
        Err(Failure::lasting(format!(
            "{} redirects without end",
            origin.ascii_serialization()
        )))
    }
}

pub fn location(response: &Response) -> Option<Url> {
    response
        .url()
        .join(response.headers().get(LOCATION)?.to_str().ok()?)
        .ok()
}

/// Never a whole URL, whose query may be a credential.
pub fn host_of(url: &Url) -> String {
    format!(
        "{}{}",
        url.host_str().unwrap_or_default(),
        url.port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default()
    )
}

fn transport_failure(host: &str, error: &reqwest::Error) -> Failure {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    });
    // The blob that we were sending failed at its source.
    if let Some(ours) = causes
        .clone()
        .find_map(|cause| cause.downcast_ref::<Failure>())
    {
        return ours.clone();
    }
    let cause = causes
        .by_ref()
        .skip(1)
        .last()
        .map_or_else(|| "the request failed".into(), ToString::to_string);
    if cause.contains("invalid peer certificate") {
        Failure::lasting(format!("{host}: {cause}; for a private CA give --ca-file"))
    } else if cause.contains("corrupt message") {
        Failure::lasting(format!(
            "{host} does not speak TLS; for plain HTTP give --plain-http {host}"
        ))
    } else if error.is_connect() {
        Failure::once_more(format!("cannot reach {host}: {cause}"))
    } else {
        Failure::passing(format!("{host}: {cause}"))
    }
}

pub fn chunks(response: Response) -> Chunks {
    let step = async |mut response: Response| match timeout(SILENCE_TIMEOUT, response.chunk()).await
    {
        Ok(Ok(chunk)) => Ok(chunk.map(|chunk| (chunk, response))),
        Ok(Err(error)) => Err(transport_failure(&host_of(response.url()), &error)),
        Err(_) => Err(Failure::once_more(format!(
            "{} stopped sending",
            host_of(response.url())
        ))),
    };
    stream::try_unfold(response, step).boxed()
}

/// `None` for 404.
pub async fn found(response: Response) -> Result<Option<Response>> {
    if response.status() == StatusCode::NOT_FOUND {
        Ok(None)
    } else {
        succeeded(response).await.map(Some)
    }
}

pub async fn succeeded(response: Response) -> Result<Response> {
    let (status, host) = (response.status(), host_of(response.url()));
    if status.is_success() {
        return Ok(response);
    }
    let retry_after = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok())
        .and_then(|value| {
            let until = || {
                httpdate::parse_http_date(value)
                    .ok()?
                    .duration_since(SystemTime::now())
                    .ok()
            };
            value
                .trim()
                .parse()
                .ok()
                .map(Duration::from_secs)
                .or_else(until)
        });
    let body = content::collect(chunks(response)).await.unwrap_or_default();
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let detail = body
        .pointer("/errors/0/message")
        .and_then(|message| message.as_str());
    let detail = detail
        .map(|detail| format!(" ({})", Printable(detail, 200)))
        .unwrap_or_default();
    let message = format!("{host} answered {status}{detail}");
    Err(match status.as_u16() {
        401 => Failure::lasting(format!(
            "{message}; check the name, or log in with: docker login {host}"
        )),
        405 => Failure::lasting(format!(
            "{message}; a pull-through cache takes no pushes, and needs none"
        )),
        408 | 429 | 500 | 502.. => Failure {
            retry_after,
            ..Failure::passing(message)
        },
        _ => Failure::lasting(message),
    })
}
