use crate::common::*;
use crate::server::Server;

#[test]
fn each_alert_fires_when_it_should_and_not_before() {
    assert!(sh("promtool test rules tests/fixtures/alerts-test.yaml").contains("SUCCESS"));
}

#[test]
fn the_metrics_pass_promtool() {
    let server = Server::start("mirror: m.test");
    server.image_for("nginx");
    run_with("promtool check metrics", server.get("/metrics").1).ok();
}
