//! The requests of the OCI distribution protocol that copying needs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, Url};
use tokio::sync::Notify;

use super::auth::Auth;
use super::content::{self, Chunks, Descriptor, MANIFEST_TYPES, Manifest};
use super::error::{Failure, Result, retrying};
use super::http::{self, Http, Settings};
use crate::image::is_digest;

/// Generous, since a registry may move a whole layer to its storage before it answers.
const UPLOAD_STALL: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repository {
    pub registry: String,
    pub path: String,
}

impl Repository {
    fn scope(&self, actions: &str) -> String {
        format!("repository:{}:{actions}", self.path)
    }
}

pub struct Client {
    http: Http,
    auth: Auth,
}

/// An upload that the registry has agreed to.
pub struct Upload {
    url: Url,
    scopes: Vec<String>,
}

impl Client {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self {
            http: Http::new(settings)?,
            auth: Auth::default(),
        })
    }

    fn request(
        &self,
        method: Method,
        repository: &Repository,
        rest: &str,
    ) -> Result<RequestBuilder> {
        let url = self
            .http
            .url(&repository.registry, &format!("{}/{rest}", repository.path))?;
        Ok(self
            .http
            .client
            .request(method, url)
            .header(ACCEPT, MANIFEST_TYPES.join(", ")))
    }

    /// Logs in when challenged, and only to the registry itself.
    async fn send(
        &self,
        repository: &Repository,
        scopes: &[String],
        request: RequestBuilder,
    ) -> Result<Response> {
        let registry = &repository.registry;
        let origin = self.http.url(registry, "")?.origin();
        let mut request = request
            .build()
            .map_err(|error| Failure::lasting(error.without_url().to_string()))?;
        let again = request.try_clone();
        let known = self
            .auth
            .known(registry, scopes)
            .filter(|_| request.url().origin() == origin);
        request
            .headers_mut()
            .extend(known.map(|header| (AUTHORIZATION, header)));
        let response = self.http.send(request).await?;
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != origin {
            return Ok(response);
        }
        let Some(header) = self
            .auth
            .answer(&self.http, registry, scopes, &response)
            .await?
        else {
            return Ok(response);
        };
        let mut again = again.ok_or_else(|| {
            Failure::once_more(format!("{registry} refused the login during an upload"))
        })?;
        if again.url().origin() == origin {
            again.headers_mut().insert(AUTHORIZATION, header);
        }
        self.http.send(again).await
    }

    async fn read(
        &self,
        method: Method,
        repository: &Repository,
        rest: &str,
    ) -> Result<Option<Response>> {
        http::found(
            self.send(
                repository,
                &[repository.scope("pull")],
                self.request(method, repository, rest)?,
            )
            .await?,
        )
        .await
    }

    pub async fn manifest(
        &self,
        repository: &Repository,
        reference: &str,
    ) -> Result<Option<Manifest>> {
        retrying(async || {
            let Some(response) = self
                .read(Method::GET, repository, &format!("manifests/{reference}"))
                .await?
            else {
                return Ok(None);
            };
            Manifest::parse(content::collect(http::chunks(response)).await?, reference).map(Some)
        })
        .await
    }

    /// By HEAD where that is enough, which Docker Hub does not count as a pull.
    pub async fn digest(&self, repository: &Repository, reference: &str) -> Result<Option<String>> {
        let head = retrying(async || {
            self.read(Method::HEAD, repository, &format!("manifests/{reference}"))
                .await
        })
        .await?;
        let Some(response) = head else {
            return Ok(None);
        };
        let stated = response
            .headers()
            .get("docker-content-digest")
            .and_then(|value| value.to_str().ok());
        match [reference]
            .into_iter()
            .chain(stated)
            .find(|digest| is_digest(digest))
        {
            Some(digest) => Ok(Some(digest.into())),
            None => Ok(self
                .manifest(repository, reference)
                .await?
                .map(|manifest| manifest.digest)),
        }
    }

    pub async fn put_manifest(
        &self,
        repository: &Repository,
        reference: &str,
        manifest: &Manifest,
    ) -> Result<()> {
        let put = async || {
            let request =
                self.request(Method::PUT, repository, &format!("manifests/{reference}"))?;
            let request = request
                .header(CONTENT_TYPE, &manifest.media_type)
                .body(manifest.bytes.clone());
            http::succeeded(
                self.send(repository, &[repository.scope("pull,push")], request)
                    .await?,
            )
            .await
        };
        let response = retrying(put).await?;
        let stored = response
            .headers()
            .get("docker-content-digest")
            .filter(|_| manifest.digest.starts_with("sha256:"));
        if stored.is_some_and(|stored| *stored != manifest.digest) {
            return Err(Failure::lasting(format!(
                "{} changed the manifest, so its digest no longer holds",
                repository.registry
            )));
        }
        Ok(())
    }

    pub async fn has_blob(&self, repository: &Repository, digest: &str) -> Result<bool> {
        Ok(retrying(async || {
            self.read(Method::HEAD, repository, &format!("blobs/{digest}"))
                .await
        })
        .await?
        .is_some())
    }

    pub async fn blob(&self, repository: &Repository, digest: &str) -> Result<Chunks> {
        let response = self
            .read(Method::GET, repository, &format!("blobs/{digest}"))
            .await?;
        response.map(http::chunks).ok_or_else(|| {
            Failure::lasting(format!("{} lacks the blob {digest}", repository.registry))
        })
    }

    /// `None` when the blob could be mounted from `holder`, and need not be sent.
    pub async fn begin_upload(
        &self,
        repository: &Repository,
        digest: &str,
        holder: Option<&Repository>,
    ) -> Result<Option<Upload>> {
        let post = async |holder: Option<&Repository>| {
            let query = holder
                .map(|holder| format!("?mount={digest}&from={}", holder.path))
                .unwrap_or_default();
            let scopes: Vec<_> = [repository.scope("pull,push")]
                .into_iter()
                .chain(holder.map(|holder| holder.scope("pull")))
                .collect();
            let request = self
                .request(Method::POST, repository, &format!("blobs/uploads/{query}"))?
                .header(CONTENT_LENGTH, 0);
            let response = http::succeeded(self.send(repository, &scopes, request).await?).await?;
            if response.status() == StatusCode::CREATED && holder.is_some() {
                return Ok(None);
            }
            let nowhere = || {
                Failure::lasting(format!(
                    "{} named no place to upload to",
                    repository.registry
                ))
            };
            Ok(Some(Upload {
                url: http::location(&response).ok_or_else(nowhere)?,
                scopes,
            }))
        };
        match post(holder).await {
            // Some registries refuse a mount outright, where others just start an upload.
            Err(Failure { retries: 0, .. }) if holder.is_some() => post(None).await,
            result => result,
        }
    }

    pub async fn upload(
        &self,
        repository: &Repository,
        mut upload: Upload,
        blob: &Descriptor,
        chunks: Chunks,
    ) -> Result<()> {
        upload
            .url
            .query_pairs_mut()
            .append_pair("digest", &blob.digest);
        let moved = Arc::new(Notify::new());
        let watched = moved.clone();
        let request = (self
            .http
            .client
            .put(upload.url)
            .header(CONTENT_TYPE, "application/octet-stream"))
        .header(CONTENT_LENGTH, blob.size)
        .body(Body::wrap_stream(
            chunks.inspect(move |_| moved.notify_one()),
        ));
        let stalled = async {
            while tokio::time::timeout(UPLOAD_STALL, watched.notified())
                .await
                .is_ok()
            {}
        };
        tokio::select! {
            response = self.send(repository, &upload.scopes, request) => http::succeeded(response?).await.map(drop),
            () = stalled => Err(Failure::once_more(format!("an upload to {} stalled", repository.registry))),
        }
    }
}
