//! The sources that have just failed a Pod, so that its namespace's next Pods try the others first.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::rules::Health;

const LIFETIME: Duration = Duration::from_secs(5 * 60);
const MAX_PER_NAMESPACE: usize = 100;

#[derive(Default)]
pub struct Lessons {
    /// By namespace and then by image, when each ends.
    ends: HashMap<String, HashMap<String, Instant>>,
    /// The namespaces that have changed since they were last published.
    unpublished: HashSet<String>,
    next_end: Option<Instant>,
}

impl Lessons {
    pub fn learn(&mut self, namespace: &str, image: String, now: Instant) {
        let ends = self.ends.entry(namespace.into()).or_default();
        self.next_end.get_or_insert(now + LIFETIME);
        if ends.insert(image, now + LIFETIME).is_some() {
            return;
        }
        if ends.len() > MAX_PER_NAMESPACE
            && let Some((oldest, _)) = ends.iter().min_by_key(|(_, end)| **end)
        {
            let oldest = oldest.clone();
            ends.remove(&oldest);
        }
        self.unpublished.insert(namespace.into());
    }

    pub fn unlearn(&mut self, namespace: &str, image: &str) {
        if self
            .ends
            .get_mut(namespace)
            .is_some_and(|ends| ends.remove(image).is_some())
        {
            self.unpublished.insert(namespace.into());
        }
    }

    pub fn next_end(&self) -> Option<Instant> {
        self.next_end
    }

    pub fn expire(&mut self, now: Instant) {
        if self.next_end.is_none_or(|end| now < end) {
            return;
        }
        for (namespace, ends) in &mut self.ends {
            let before = ends.len();
            ends.retain(|_, end| now < *end);
            if ends.len() < before {
                self.unpublished.insert(namespace.clone());
            }
        }
        self.ends.retain(|_, ends| !ends.is_empty());
        self.next_end = self.ends.values().flat_map(HashMap::values).min().copied();
    }

    pub fn has_news(&self) -> bool {
        !self.unpublished.is_empty()
    }

    /// Brings admission's snapshot up to date.
    pub fn publish(&mut self, health: &mut Health) {
        for namespace in self.unpublished.drain() {
            match self.ends.get(&namespace).filter(|ends| !ends.is_empty()) {
                Some(ends) => health
                    .failed
                    .insert(namespace, Arc::new(ends.keys().cloned().collect())),
                None => health.failed.remove(&namespace),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lesson_keeps_to_its_namespace_and_ends_with_a_start_or_in_time() {
        let (now, mut lessons, mut health) =
            (Instant::now(), Lessons::default(), Health::default());
        lessons.learn("calm", "kept".into(), now);
        lessons.learn("calm", "started".into(), now);
        for n in 0..3 * MAX_PER_NAMESPACE {
            lessons.learn(
                "busy",
                format!("i{n}"),
                now + Duration::from_millis(n as u64),
            );
        }
        lessons.unlearn("calm", "started");
        lessons.expire(now + LIFETIME - Duration::from_secs(1));
        lessons.publish(&mut health);
        assert!(health.has_failed("calm", "kept") && health.has_failed("busy", "i299"));
        assert!(!health.has_failed("calm", "started") && !health.has_failed("busy", "kept"));
        assert_eq!(health.failed["busy"].len(), MAX_PER_NAMESPACE);

        lessons.expire(now + LIFETIME + Duration::from_secs(1));
        lessons.publish(&mut health);
        assert_eq!(health, Health::default());
    }
}
