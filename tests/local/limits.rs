//! Bad, slow and oversized clients.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::common::*;
use crate::server::*;

const MAX_BODY: usize = 8 << 20;

fn head(length: usize) -> Vec<u8> {
    format!("POST /mutate HTTP/1.1\r\nHost: h\r\nContent-Length: {length}\r\n\r\n").into()
}

fn status_line(stream: impl Read) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn padded(length: usize) -> String {
    let body = review(&pod(&["nginx"])).to_string();
    " ".repeat(length - body.len()) + &body
}

#[test]
fn bodies_that_are_no_review_get_400() {
    let server = Server::start("mirror: m.test");
    let deep = "[".repeat(100_000);
    for route in [
        "/mutate",
        "/audit",
        "/enforce",
        "/validate",
        "/validate-rules",
    ] {
        for body in [
            &b""[..],
            b"{\"request\": {\"uid\"",
            b"null",
            b"{}",
            b"\xFF\xFE",
            deep.as_bytes(),
        ] {
            assert_eq!(server.post(route, body.to_vec()).status(), 400, "{route}");
        }
    }
}

#[test]
fn huge_and_nameless_pods_are_rewritten() {
    let server = Server::start("mirror: m.test");
    let mut large = pod(&["nginx"; 1000]);
    large["spec"]["containers"][0]["args"] = json!(["x".repeat(3_000_000)]);
    large.as_object_mut().unwrap().remove("metadata");
    let admitted = server.admit(&large);
    let containers = admitted["spec"]["containers"].as_array().unwrap();
    assert_eq!(
        containers
            .iter()
            .filter(|c| c["image"] == "m.test/docker.io/library/nginx")
            .count(),
        1000
    );
}

#[test]
fn the_body_limit_is_exact_with_or_without_a_length() {
    let server = Server::start("");
    for (length, status) in [(MAX_BODY, 200), (MAX_BODY + 1, 413)] {
        assert_eq!(server.post("/mutate", padded(length)).status(), status);
        assert_eq!(
            server
                .post(
                    "/mutate",
                    reqwest::blocking::Body::new(Cursor::new(padded(length)))
                )
                .status(),
            status
        );
    }
    assert!(
        status_line(server.send_raw(&head(1 << 40)).unwrap()).contains("413"),
        "it waited for the body"
    );
}

#[test]
fn clients_that_stall_are_cut_off() {
    let server = Server::start("");
    let no_handshake = TcpStream::connect(&server.webhook).unwrap();
    no_handshake
        .set_read_timeout(Some(std::time::Duration::from_secs(60)))
        .unwrap();
    let half_headers = server.send_raw(b"POST /mutate HTTP/1.1\r\nHo").unwrap();
    assert!(status_line(server.send_raw(&head(100)).unwrap()).contains("408"));
    for mut stream in [
        Box::new(no_handshake) as Box<dyn Read>,
        Box::new(half_headers),
    ] {
        let end = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(end, Ok(0) | Err(std::io::ErrorKind::UnexpectedEof)),
            "{end:?}"
        );
    }
}

#[test]
fn under_a_flood_ordinary_reviews_are_answered_within_the_charts_memory_limit() {
    let server = Server::start("mirror: m.test");
    let all_but_a_byte = |length: usize| [head(length), vec![b' '; length - 1]].concat();
    let (small, medium, large, whole) = (
        all_but_a_byte(64 << 10),
        all_but_a_byte(1 << 20),
        all_but_a_byte(MAX_BODY),
        padded(MAX_BODY),
    );
    let mut tiny_containers = review(&pod(&[]));
    tiny_containers["request"]["object"]["spec"]["containers"] = json!("FILL");
    let tiny_containers = tiny_containers
        .to_string()
        .replace("\"FILL\"", &format!("[{}{{}}]", "{},".repeat(2_000_000)));
    // Not on the client's kept connection: the flood closes the stalest, perhaps just as it is used again.
    let request = [head(tiny_containers.len()), tiny_containers.into()].concat();
    assert!(status_line(server.send_raw(&request).unwrap()).contains("200"));

    // More connections than it takes, each holding all that it may.
    let _held: Vec<_> = [&small]
        .repeat(600)
        .into_iter()
        .chain([&medium].repeat(20))
        .map(|bytes| server.send_raw(bytes))
        .collect();
    let http2 = http_client()
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap();
    std::thread::scope(|scope| {
        let mut floods: Vec<_> = (0..30)
            .map(|_| scope.spawn(|| server.send_raw(&large).ok()))
            .collect();
        let url = || format!("https://{}/mutate", server.webhook);
        let (http2, whole) = (&http2, &whole);
        floods.extend((0..10).map(|_| {
            scope.spawn(move || http2.post(url()).body(whole.clone()).send().ok().and(None))
        }));
        eventually("the flood to end", || {
            assert_eq!(server.image_for("quay.io/a"), "m.test/quay.io/a");
            floods.iter().all(|flood| flood.is_finished())
        });
    });
    assert!(server.metric(r#"admission_duration_seconds_count{code="503""#) > 0.0);
    assert_within_the_charts_memory_limit(&server);
}

#[test]
fn bodies_that_are_only_announced_keep_no_review_waiting() {
    let server = Server::start("mirror: m.test");
    let lengths = [MAX_BODY, 1 << 20, 100 << 10].repeat(100);
    let _idle: Vec<_> = lengths
        .iter()
        .map(|length| server.send_raw(&head(*length)).unwrap())
        .collect();
    for length in [100 << 10, 2 << 20, MAX_BODY] {
        assert_eq!(server.post("/mutate", padded(length)).status(), 200);
    }
}

#[test]
fn answers_that_nobody_reads_are_bounded_and_then_dropped() {
    let server = Server::start(&format!("mirror: m.test/{}", "a".repeat(200)));
    let image = format!("nginx:{}@sha512:{}", "t".repeat(128), "f".repeat(128));
    let large = pod(&[image.as_str(); 10_000]);
    let body = review(&large).to_string();
    let request = [head(body.len()), body.clone().into()].concat();
    let answered = || {
        metric(
            &server.get("/metrics").1,
            "admission_duration_seconds_count",
        )
        .unwrap_or(0.0)
    };
    let mut unread = Vec::new();
    for sent in 1..=3 {
        unread.push(server.send_raw(&request).unwrap());
        eventually("its answer", || answered() >= f64::from(sent));
    }
    assert!(server.metric(r#"admission_duration_seconds_count{code="503""#) > 0.0);
    assert!(server.image_for("quay.io/a").to_string().contains("m.test"));
    eventually("room for a large answer", || {
        server.post("/mutate", body.clone()).status() == 200
    });
}

#[test]
fn an_update_costs_no_more_for_repeated_names_or_long_lists() {
    let server = Server::start("mirror: m.test");
    let mut stuck = pod(&[]);
    stuck["spec"]["containers"] = json!(vec![json!({"name": "c", "image": "quay.io/a"}); 1000]);
    let waiting = json!({"reason": "ErrImagePull", "message": "\"quay.io/a\""});
    stuck["status"] = json!({"containerStatuses": [{"name": "c", "state": {"waiting": waiting}}]});
    let operations = |failures: usize| {
        let mut update = review(&stuck);
        update["request"]["operation"] = json!("UPDATE");
        update["request"]["oldObject"] = stuck.clone();
        let failed = json!({"c": vec!["quay.io/a"; failures]}).to_string();
        update["request"]["object"]["metadata"]["annotations"] =
            json!({"mirrorhook.io/failed-images": failed});
        let patch = server.answer("/mutate", &update)["patch"].take();
        let patch =
            String::from_utf8(BASE64_STANDARD.decode(patch.as_str().unwrap()).unwrap()).unwrap();
        (
            patch.matches("\"replace\"").count(),
            patch.matches("\"remove\"").count(),
        )
    };
    assert_eq!(
        operations(1),
        (1, 0),
        "one container of a name is looked at"
    );
    assert_eq!(
        operations(20_000),
        (0, 1),
        "a list longer than any rule's is dropped unread"
    );
}

fn assert_within_the_charts_memory_limit(server: &Server) {
    let values: serde_json::Value =
        serde_saphyr::from_str(include_str!("../../charts/mirrorhook/values.yaml")).unwrap();
    let limit: f64 = values["resources"]["limits"]["memory"]
        .as_str()
        .unwrap()
        .trim_end_matches("Mi")
        .parse()
        .unwrap();
    let peak = memory_mib(server.child.id(), "VmHWM");
    println!("    peak memory: {peak:.0} MiB of {limit}");
    assert!(peak < limit);
}

/// A field of /proc/PID/status, in MiB.
fn memory_mib(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}
