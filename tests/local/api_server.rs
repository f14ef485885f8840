use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::common::*;

#[test]
fn an_unavailable_api_server_is_reported_in_its_own_words() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let body = json!({"kind": "Status", "status": "Failure", "code": 503, "message": "etcd is starting"});
        for stream in listener.incoming().map(Result::unwrap) {
            let mut head = BufReader::new(&stream).lines().map(Result::unwrap);
            head.find(String::is_empty);
            write!(
                &stream,
                "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    let kubeconfig = json!({"current-context": "c", "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "c", "user": {}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]});
    for command in ["doctor", "images --cluster --mirror m.test"] {
        let script = format!("mirrorhook {command} --kubeconfig /dev/stdin");
        run_with(&script, kubeconfig.to_string()).fails(2, "etcd is starting");
    }
}
