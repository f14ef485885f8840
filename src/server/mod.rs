//! The webhook's two listeners: TLS, routes, limits, draining, logs and metrics.

mod answers;
mod body;
mod connections;
pub mod drain;
pub mod files;
mod json_lines;
pub mod logs;
mod metrics;
mod report;
mod routes;
mod state;
mod tls;

use std::sync::Arc;

use tokio::net::TcpListener;

pub use connections::{Address, bind};
pub use state::State;

/// Serves both listeners until `state.drain` says to stop, and the last answers have gone out.
pub async fn serve(
    state: Arc<State>,
    webhook: TcpListener,
    admin: TcpListener,
) -> anyhow::Result<()> {
    let tls = tls::acceptor(state.certificate.subscribe())?;
    let webhook = connections::Port {
        listener: webhook,
        routes: routes::webhook(state.clone()),
        tls: Some(tls),
        capacity: 512,
    };
    let admin = connections::Port {
        listener: admin,
        routes: routes::admin(state.clone()),
        tls: None,
        capacity: 32,
    };
    tokio::join!(
        webhook.serve(state.drain.clone()),
        admin.serve(state.drain.clone())
    );
    Ok(())
}

/// Serves health and metrics for good, for a process that is not the webhook.
pub async fn serve_admin(listener: TcpListener, routes: axum::Router) {
    let admin = connections::Port {
        listener,
        routes,
        tls: None,
        capacity: 32,
    };
    admin.serve(Arc::default()).await;
}
