//! The HTTP routes.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{self, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use tracing::warn;

use super::{State, report};
use crate::admission::{self, NotAReview};
use crate::pod::{Mode, Policy};

type Shared = extract::State<Arc<State>>;

#[derive(Clone, Copy)]
enum Job {
    Images(Mode),
    Enforcement,
    Rules,
}

pub fn webhook(state: Arc<State>) -> Router {
    let jobs = [
        ("/mutate", Job::Images(Mode::Rewrite)),
        ("/audit", Job::Images(Mode::Audit)),
        ("/enforce", Job::Images(Mode::Enforce)),
        ("/validate", Job::Enforcement),
        ("/validate-rules", Job::Rules),
    ];
    let add = |router: Router<Arc<State>>, (route, job)| {
        router.route(
            route,
            post(move |state: Shared, request: Request| review(state.0, route, job, request)),
        )
    };
    jobs.into_iter().fold(Router::new(), add).with_state(state)
}

pub fn admin(state: Arc<State>) -> Router {
    let health = get(|| async { "ok\n" });
    Router::new()
        .route("/healthz", health)
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(state)
}

async fn review(state: Arc<State>, route: &'static str, job: Job, request: Request) -> Response {
    let started = Instant::now();
    state.drain.note_call();
    let response = match state.budget.read(request).await {
        Ok(body) => answer(&state, job, &body.bytes)
            .await
            .unwrap_or_else(|error| {
                warn!(route, %error, "bad request");
                (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response()
            }),
        Err((status, why)) => {
            warn!(route, error = why.trim_end(), "request refused");
            (status, why).into_response()
        }
    };
    let duration = state
        .metrics
        .duration
        .with_label_values(&[route, response.status().as_str()]);
    duration.observe(started.elapsed().as_secs_f64());
    response
}

async fn answer(state: &State, job: Job, body: &bytes::Bytes) -> Result<Response, NotAReview> {
    let unavailable =
        |why: &'static str| Ok((StatusCode::SERVICE_UNAVAILABLE, why).into_response());
    let (rules, health) = (state.rules.borrow().clone(), state.health.borrow().clone());
    let json = match (job, rules.as_deref()) {
        (Job::Images(mode), rules) => {
            let outcome = admission::review_images(
                body,
                rules.map(|rules| Policy {
                    rules,
                    health: &health,
                    mode,
                }),
            )?;
            report::images(&state.metrics, mode, &outcome);
            outcome.response.to_json()
        }
        (Job::Enforcement, Some(rules)) => {
            let outcome = admission::review_enforcement(body, rules)?;
            report::verdict(&state.metrics, &outcome);
            outcome.response.to_json()
        }
        // The webhook's failure policy decides.
        (Job::Enforcement, None) => return unavailable("no valid rules\n"),
        (Job::Rules, _) => {
            // Large rules take a while and some memory, so they go aside, one set at a time.
            let (turn, body) = (state.rules_check.clone().lock_owned().await, body.clone());
            let check = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                admission::review_rules(&body, crate::VERSION).map(|response| response.to_json())
            });
            let Ok(json) = check.await else {
                return unavailable("shutting down\n");
            };
            json?
        }
    };
    let mut response = Response::new(json.into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn ready(state: Shared) -> Response {
    match state.readiness() {
        Ok(()) => "ok\n".into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n").into_response(),
    }
}

async fn metrics(state: Shared) -> Response {
    state.metrics.certificate_expiry.set(
        state
            .certificate
            .borrow()
            .as_ref()
            .map_or(0, |served| served.leaf.not_after),
    );
    match state.metrics.render() {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
