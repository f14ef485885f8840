use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;
use crate::registry::store::{Place, Store};
use crate::registry::{Access, Client, Logins, Role, Settings};

#[test]
fn only_addresses_on_the_internet_are_public() {
    let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.0.1 100.100.0.1 198.18.0.1 \
                   224.0.0.1 :: ::1 fe80::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
    for address in private.split(' ') {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }
    assert!(!is_public(AZURE_PLATFORM.into()));
    for address in "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7101".split(' ') {
        assert!(is_public(address.parse().unwrap()), "{address}");
    }
}

/// Gives every request this status line and headers, and returns its host.
fn serve(address: &str, answer: String) -> String {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let host = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(|line| line.ok());
            lines.take_while(|line| !line.is_empty()).count();
            let _ = write!(stream, "HTTP/1.1 {answer}\r\nconnection: close\r\n\r\n");
        }
    });
    host
}

/// In this test 127.0.0.2 stands for the internet, and 127.0.0.1 for our own network.
#[tokio::test]
async fn no_name_redirect_or_token_service_leads_to_a_private_address() {
    let _ = crate::pki::crypto_provider().install_default();
    let inside = TcpListener::bind("127.0.0.1:0").unwrap();
    inside.set_nonblocking(true).unwrap();
    let port = inside.local_addr().unwrap().port();
    let honest = serve("127.0.0.2", "404 X".into());
    let mut leading_inside = Vec::new();
    for host in [format!("127.0.0.1:{port}"), format!("localhost:{port}")] {
        let redirect = format!("307 X\r\nlocation: http://{host}/");
        let challenge = format!("401 X\r\nwww-authenticate: Bearer realm=\"http://{host}/\"");
        leading_inside.extend([
            serve("127.0.0.2", redirect),
            serve("127.0.0.2", challenge),
            host,
        ]);
    }
    let mut settings = Settings {
        plain_http: leading_inside.clone(),
        logins: Logins::None,
        ..Settings::default()
    };
    settings.plain_http.push(honest.clone());
    let guard = Guard {
        is_allowed: |address| address == Ipv4Addr::new(127, 0, 0, 2),
        proxies: Vec::new(),
    };
    let client = Client::with_guard(&settings, guard).unwrap();
    let access = Access {
        role: Role::AnonymousReader,
        reach: Reach::PublicOnly,
    };
    let look = async |host: &str| {
        let place = Place::new(Store::Registry(&client), &format!("{host}/a:1"), access)?;
        place.resolve("1").await
    };

    assert_eq!(look(&honest).await.unwrap(), None);
    for host in &leading_inside {
        assert_eq!(look(host).await.unwrap_err().cause, Cause::PrivateAddress);
    }
    assert!(inside.accept().is_err(), "a connection was made");
}

#[tokio::test]
async fn behind_a_proxy_a_name_is_checked_before_it_is_handed_on() {
    let guard = Guard {
        is_allowed: is_public,
        proxies: vec!["proxy.invalid".into()],
    };
    for url in [
        "http://localhost/",
        "http://proxy.invalid/",
        "http://[::1]/",
    ] {
        let refused = guard.check(&url.parse().unwrap()).await.unwrap_err();
        assert_eq!(refused.cause, Cause::PrivateAddress);
    }
}
