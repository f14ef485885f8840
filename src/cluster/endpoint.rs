//! Whether our Service still sends requests to this Pod.

use std::time::Duration;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};

use super::list::whole;
use super::{Api, Collection, NAME};

const POLL: Duration = Duration::from_millis(500);

pub async fn withdrawn(api: Api, namespace: String, pod: String) {
    let slices = Collection::new("discovery.k8s.io/v1", "endpointslices", Some(&namespace))
        .labelled(Some(&format!("kubernetes.io/service-name={NAME}")));
    let routes_to_us = |endpoint: &Endpoint| {
        endpoint
            .target_ref
            .as_ref()
            .is_some_and(|target| target.name.as_ref() == Some(&pod))
            && endpoint
                .conditions
                .as_ref()
                .is_none_or(|conditions| conditions.ready != Some(false))
    };
    loop {
        match api.list(&slices, whole::<EndpointSlice>).await {
            Ok(slices)
                if !slices
                    .iter()
                    .flat_map(|slice| &slice.endpoints)
                    .any(routes_to_us) =>
            {
                return;
            }
            // Our rights went with the chart.
            Err(error) if matches!(error.code(), Some(401 | 403)) => return,
            _ => tokio::time::sleep(POLL).await,
        }
    }
}
