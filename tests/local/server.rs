//! A running `mirrorhook serve`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::{Client, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::*;

pub type Tls = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

pub struct Server {
    pub child: Child,
    pub folder: TempDir,
    pub webhook: String,
    pub admin: String,
    pub client: Client,
    /// Whoever holds this lock stalls the reader of the server's log.
    pub log: Arc<Mutex<Vec<Value>>>,
    tls: Arc<rustls::ClientConfig>,
}

pub fn pod(images: &[&str]) -> Value {
    let containers = images
        .iter()
        .enumerate()
        .map(|(index, image)| json!({"name": format!("c{index}"), "image": image}));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers.collect::<Value>()}})
}

pub fn review(pod: &Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "u", "operation": "CREATE",
        "kind": {"group": "", "version": "v1", "kind": "Pod"}, "namespace": "default", "object": pod}})
}

pub fn write_certificate(folder: &std::path::Path) -> rcgen::Certificate {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(folder.join("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    made.cert
}

impl Server {
    pub fn start(rules: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        let certificate = write_certificate(folder.path());
        let flags = "serve --no-probe --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --drain 2s \
                     --rules rules.yaml --tls-cert tls.crt --tls-key tls.key";
        let mut command = Command::new(BINARY);
        let mut child = command
            .args(flags.split_whitespace())
            .current_dir(&folder)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();

        let log = Arc::new(Mutex::new(Vec::<Value>::new()));
        let (lines, sink) = (
            BufReader::new(child.stderr.take().unwrap()).lines(),
            log.clone(),
        );
        std::thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| {
                sink.lock()
                    .unwrap()
                    .push(serde_json::from_str(&line).expect(&line))
            });
        });
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let client = http_client()
            .tls_danger_accept_invalid_certs(true)
            .http1_only()
            .build()
            .unwrap();
        let tls = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::CryptoProvider::get_default()
                .unwrap()
                .clone(),
        );
        let tls = Arc::new(
            tls.with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth(),
        );
        let mut server = Self {
            child,
            folder,
            webhook: String::new(),
            admin: String::new(),
            client,
            log,
            tls,
        };
        let line = server.logged("listening");
        [server.webhook, server.admin] =
            ["webhook", "admin"].map(|port| line[port].as_str().unwrap().to_owned());
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log_lines(&self, starting: &str) -> Vec<Value> {
        let log = self.log.lock().unwrap();
        log.iter()
            .filter(|line| line["message"].as_str().unwrap().starts_with(starting))
            .cloned()
            .collect()
    }

    pub fn logged(&self, starting: &str) -> Value {
        eventually(starting, || !self.log_lines(starting).is_empty());
        self.log_lines(starting).pop().unwrap()
    }

    pub fn post(&self, route: &str, body: impl Into<reqwest::blocking::Body>) -> Response {
        self.client
            .post(format!("https://{}{route}?timeout=3s", self.webhook))
            .body(body)
            .send()
            .unwrap()
    }

    pub fn answer(&self, route: &str, review: &Value) -> Value {
        let response = self
            .post(route, review.to_string())
            .error_for_status()
            .unwrap();
        assert_eq!(response.headers()["content-type"], "application/json");
        serde_json::from_reader::<_, Value>(response).unwrap()["response"].take()
    }

    /// The Pod as the API server would store it.
    pub fn admit(&self, pod: &Value) -> Value {
        let (answer, mut pod) = (self.answer("/mutate", &review(pod)), pod.clone());
        assert_eq!(answer["allowed"], true);
        if let Some(patch) = answer["patch"].as_str() {
            let patch: json_patch::Patch =
                serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut pod, &patch).unwrap();
        }
        pod
    }

    pub fn image_for(&self, image: &str) -> Value {
        self.admit(&pod(&[image]))["spec"]["containers"][0]["image"].take()
    }

    pub fn get(&self, route: &str) -> (u16, String) {
        let response = self
            .client
            .get(format!("http://{}{route}", self.admin))
            .send()
            .unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn metric(&self, series: &str) -> f64 {
        metric(&self.get("/metrics").1, series).unwrap_or_else(|| panic!("no series {series}"))
    }

    /// A connection that has sent these bytes and nothing more.
    pub fn send_raw(&self, bytes: &[u8]) -> std::io::Result<Tls> {
        let connection =
            rustls::ClientConnection::new(self.tls.clone(), "127.0.0.1".try_into().unwrap())
                .unwrap();
        let mut stream = Tls::new(connection, TcpStream::connect(&self.webhook)?);
        stream
            .sock
            .set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
        stream
            .write_all(bytes)
            .and_then(|()| stream.flush())
            .map(|()| stream)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
