//! Docker's credential helpers.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Login, field, unavailable};
use crate::image::DOCKER_HUB;
use crate::registry::error::Result;

/// The name under which `docker login` keeps Docker Hub's login.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";

pub async fn ask(name: &str, registry: &str) -> Result<Option<Login>> {
    if registry == DOCKER_HUB
        && let Some(login) = run(name, DOCKER_HUB_SERVER).await?
    {
        return Ok(Some(login));
    }
    run(name, registry).await
}

async fn run(name: &str, server: &str) -> Result<Option<Login>> {
    let program = format!("docker-credential-{name}");
    let unusable = |why: &dyn std::fmt::Display| {
        unavailable(format!(
            "cannot get the login for {server} from {program}: {why}"
        ))
    };
    let mut child = Command::new(&program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| unusable(&error))?;
    if let Some(mut input) = child.stdin.take() {
        // A helper may answer without reading.
        let _ = input.write_all(server.as_bytes()).await;
    }
    let output = child.wait_with_output().await;
    let output = output.map_err(|error| unusable(&error))?;
    // A helper fails when it has nothing for a host, and its output may hold anything.
    if !output.status.success() {
        return Ok(None);
    }
    let read = |pointer| field(&output.stdout, pointer).map_err(|failure| unusable(&failure));
    let (user, password) = (read("/Username")?, read("/Secret")?);
    Ok(match &*user {
        _ if password.is_empty() => None,
        "<token>" => Some(Login::IdentityToken(password)),
        _ => Some(Login::Password { user, password }),
    })
}
