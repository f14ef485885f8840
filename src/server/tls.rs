//! TLS whose certificate can change between handshakes.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::cluster::certificates::Serving;
use crate::pki::crypto_provider;

#[derive(Debug)]
struct Latest(watch::Receiver<Serving>);

impl ResolvesServerCert for Latest {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0
            .borrow()
            .as_ref()
            .ok()
            .map(|identity| identity.key.clone())
    }
}

pub fn acceptor(certificate: watch::Receiver<Serving>) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Latest(certificate)));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
