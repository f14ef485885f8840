//! Which of the images in use the mirrors have, can be given, or will lack.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Access;
use super::step::Transfer;
use super::survey::{State, Use};
use crate::image::{Reference, is_loopback};
use crate::registry::{Cause, Client, Failure, Platform};
use crate::rules::Decision;
use crate::sync::{self, Status, Task};

const PARALLEL: usize = 16;
const PATIENCE: Duration = Duration::from_secs(8);

/// An image in full, and its names on the mirrors in the rule's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub image: String,
    pub destinations: Vec<String>,
}

impl Route {
    pub fn of(image: &str, decision: &Decision<'_>) -> Option<Self> {
        let in_full = |name: &str| Some(Reference::parse(name).ok()?.in_full());
        let mirrored = decision
            .candidates()
            .iter()
            .filter(|candidate| candidate.mirror.is_some());
        let destinations: Vec<String> = mirrored
            .filter_map(|candidate| in_full(&candidate.image))
            .collect();
        if destinations.is_empty() {
            return None;
        }
        let image = in_full(image)?;
        Some(Self {
            image,
            destinations,
        })
    }

    pub fn first(&self) -> &str {
        self.destinations.first().map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    Present,
    ToCopy {
        is_private: bool,
    },
    /// With the reason why it cannot be copied.
    Lacking(String),
    /// With the reason why the mirror could not be asked.
    Unknown(String),
}

/// What one namespace needs of one image.
pub struct Need {
    pub namespace: String,
    pub route: Route,
    /// The original is tried when the mirrors fail.
    pub falls_back: bool,
    /// Something runs it, or will. One that is only stuck has nothing to lose.
    pub is_relied_on: bool,
    pub stuck_workloads: BTreeSet<String>,
    /// Its namespace has opted in, and it goes this way already.
    pub is_unchanged: bool,
}

impl Need {
    /// Whether a restart would fail if the mirror lacked it, where it would not fail today.
    pub fn is_at_stake(&self) -> bool {
        self.is_relied_on && !self.falls_back && !self.is_unchanged
    }
}

/// `uses` has the stuck ones first. `need_of` gives `None` for an image that is left alone.
pub fn needs(uses: &[Use<'_>], need_of: impl Fn(&Use<'_>) -> Option<Need>) -> Vec<Need> {
    let mut needs: BTreeMap<(&str, Route), Need> = BTreeMap::new();
    for found in uses {
        let Some(need) = need_of(found) else { continue };
        let need = needs
            .entry((found.namespace, need.route.clone()))
            .or_insert(need);
        match found.state {
            State::Stuck(_) => drop(need.stuck_workloads.insert(found.workload.clone())),
            State::Running => need.is_relied_on = true,
            State::Template => need.is_relied_on |= need.stuck_workloads.is_empty(),
        }
    }
    needs.into_values().collect()
}

pub fn registry_of(image: &str) -> String {
    Reference::parse(image)
        .map(|image| image.registry().into())
        .unwrap_or_default()
}

/// `None` when it takes too long.
pub async fn has(client: &Client, image: &str) -> Option<Result<bool, Failure>> {
    tokio::time::timeout(PATIENCE, client.has_image(image))
        .await
        .ok()
}

/// Some registries refuse a name that they do not have, so a refusal is an answer too.
pub fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.cause, Cause::LoginRefused | Cause::Denied)
}

/// Why each of these images' hosts cannot be asked. Trying one image spares the rest their time-outs.
async fn silent_hosts<'a>(
    client: &Client,
    images: impl Iterator<Item = &'a str>,
) -> BTreeMap<String, String> {
    let samples: BTreeMap<String, &str> = images.map(|image| (registry_of(image), image)).collect();
    let ask = async |(host, image): (String, &str)| match has(client, image).await {
        None => Some((host.clone(), format!("{host} does not answer"))),
        Some(Err(failure)) if !is_refusal(&failure) => Some((host, failure.message)),
        Some(_) => None,
    };
    let answers = futures_util::future::join_all(samples.into_iter().map(ask)).await;
    answers.into_iter().flatten().collect()
}

pub async fn supplies(
    access: &Access,
    needs: &[Need],
    architectures: &BTreeSet<String>,
) -> BTreeMap<Route, Supply> {
    let routes: BTreeSet<&Route> = needs.iter().map(|need| &need.route).collect();
    let destinations = || {
        routes
            .iter()
            .flat_map(|route| &route.destinations)
            .map(String::as_str)
    };
    // There it means the node, and here this machine.
    let is_remote = |image: &&str| !is_loopback(&registry_of(image));
    let mut silent = silent_hosts(access.reader(), destinations().filter(is_remote)).await;
    for host in destinations()
        .map(registry_of)
        .filter(|host| is_loopback(host))
    {
        silent.insert(host.clone(), format!("only a node can ask {host}"));
    }

    // With mixed nodes, an image may well be meant for one kind alone.
    let mut platforms: Vec<Platform> = architectures
        .iter()
        .filter_map(|name| name.parse().ok())
        .collect();
    if platforms.len() > 1 {
        platforms.clear();
    }
    let asked: Vec<&str> = destinations()
        .filter(|name| !silent.contains_key(&registry_of(name)))
        .collect();
    let tasks: Vec<Task> = asked.iter().map(|name| Task::new(name, name)).collect();
    let outcomes = sync::check(&tasks, access.reader(), &platforms).await;
    let is_present = |(name, outcome): (_, sync::Outcome)| {
        matches!(outcome.status, Status::Present).then_some(name)
    };
    let present: BTreeSet<&str> = asked
        .into_iter()
        .zip(outcomes)
        .filter_map(is_present)
        .collect();

    let mut supplies = BTreeMap::new();
    let mut absent = Vec::new();
    for route in routes.iter().copied() {
        if route
            .destinations
            .iter()
            .any(|name| present.contains(name.as_str()))
        {
            supplies.insert(route.clone(), Supply::Present);
        } else if let Some(why) = silent.get(&registry_of(route.first())) {
            supplies.insert(route.clone(), Supply::Unknown(why.clone()));
        } else {
            absent.push(route);
        }
    }
    supplies.extend(ways_to_copy(access, absent).await);
    supplies
}

async fn ways_to_copy(access: &Access, routes: Vec<&Route>) -> Vec<(Route, Supply)> {
    let silent = silent_hosts(&access.user, routes.iter().map(|route| &*route.image)).await;
    let read = async |route: &Route| {
        if let Some(why) = silent.get(&registry_of(&route.image)) {
            return Supply::Lacking(why.clone());
        }
        match has(&access.user, &route.image).await {
            Some(Ok(true)) => {
                let answer = has(&access.anonymous, &route.image).await;
                Supply::ToCopy {
                    is_private: matches!(answer, Some(Err(failure)) if is_refusal(&failure)),
                }
            }
            Some(Ok(false)) => Supply::Lacking("its source lacks it too".into()),
            Some(Err(failure)) => Supply::Lacking(failure.message),
            None => Supply::Lacking("its source does not answer".into()),
        }
    };
    let reads = stream::iter(routes).map(async |route| (route.clone(), read(route).await));
    let mut supplies: Vec<(Route, Supply)> = reads.buffered(PARALLEL).collect().await;

    // One question for each upstream and mirror, since rights are mostly given by project.
    let mut refusals = BTreeMap::new();
    for (route, supply) in &mut supplies {
        if !matches!(supply, Supply::ToCopy { .. }) {
            continue;
        }
        let pair = (registry_of(&route.image), registry_of(route.first()));
        if !refusals.contains_key(&pair) {
            refusals.insert(
                pair.clone(),
                access.user.takes_pushes(route.first()).await.err(),
            );
        }
        if let Some(Some(refusal)) = refusals.get(&pair) {
            *supply = Supply::Lacking(refusal.message.clone());
        }
    }
    supplies
}

/// One for each image, however many namespaces need it.
pub fn copies(needs: &[Need], supplies: &BTreeMap<Route, Supply>) -> Vec<Transfer> {
    let mut copies = BTreeMap::new();
    for need in needs {
        let Some(&Supply::ToCopy { is_private }) = supplies.get(&need.route) else {
            continue;
        };
        let copy = copies.entry(&need.route).or_insert(Transfer {
            route: need.route.clone(),
            is_private,
            at_stake: BTreeSet::new(),
        });
        if need.is_at_stake() {
            copy.at_stake.insert(need.namespace.clone());
        }
    }
    copies.into_values().collect()
}
