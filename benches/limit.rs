//! The limit that reviews are measured against: the same runtime, TLS and HTTP stack, doing nothing.
//! It reads the body and allows, copying out only the uid, which the API server insists on.

use std::sync::Arc;

use axum::body::Bytes;
use axum::routing::post;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const BEFORE_UID: &[u8] = br#""request":{"uid":"#;
const QUOTED_UID_BYTES: usize = 38;

async fn allow(body: Bytes) -> ([(&'static str, &'static str); 1], Vec<u8>) {
    let start = body
        .windows(BEFORE_UID.len())
        .position(|window| window == BEFORE_UID)
        .unwrap_or(0)
        + BEFORE_UID.len();
    let uid = body
        .get(start..start + QUOTED_UID_BYTES)
        .unwrap_or_default();
    let head = br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"allowed":true,"uid":"#;
    (
        [("content-type", "application/json")],
        [head, uid, b"}}"].concat(),
    )
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, address, certificate, key] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: limit ADDRESS CERTIFICATE KEY");
    };
    #[allow(deprecated)]
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(
        vec![CertificateDer::from_pem_file(certificate)?],
        PrivateKeyDer::from_pem_file(key)?,
    )?;
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let routes = TowerToHyperService::new(
        axum::Router::new()
            .route("/mutate", post(allow))
            .with_state(()),
    );
    let listener = tokio::net::TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (handshake, routes) = (tls.accept(stream), routes.clone());
        tokio::spawn(async move {
            Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(handshake.await?), routes)
                .await
        });
    }
}
