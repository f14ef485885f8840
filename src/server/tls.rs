//! TLS whose certificate can change between handshakes.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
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
    // The API server resumes no session. Stored ones would lie among freed buffers, and so hold their memory.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
