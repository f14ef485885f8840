//! The Pods that wait for a write. Namespaces take turns, so that a busy one holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::PodKey;
use super::plan::Priority;

/// A Pod's place in its namespace's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub priority: Priority,
    number: u64,
}

#[derive(Default)]
pub struct Agenda {
    lines: BTreeMap<String, BTreeSet<(Ticket, String)>>,
    issued: u64,
    last_served: String,
}

impl Agenda {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn add(&mut self, pod: &PodKey, priority: Priority) -> Ticket {
        self.issued += 1;
        let ticket = Ticket {
            priority,
            number: self.issued,
        };
        self.lines
            .entry(pod.namespace.clone())
            .or_default()
            .insert((ticket, pod.name.clone()));
        ticket
    }

    pub fn remove(&mut self, pod: &PodKey, ticket: Ticket) {
        let Some(line) = self.lines.get_mut(&pod.namespace) else {
            return;
        };
        line.remove(&(ticket, pod.name.clone()));
        if line.is_empty() {
            self.lines.remove(&pod.namespace);
        }
    }

    pub fn take_next(&mut self) -> Option<PodKey> {
        let mut later = self
            .lines
            .range::<String, _>((Excluded(&self.last_served), Unbounded));
        let (namespace, line) = later.next().or_else(|| self.lines.first_key_value())?;
        let (ticket, name) = line.first()?.clone();
        let pod = PodKey {
            namespace: namespace.clone(),
            name,
        };
        self.remove(&pod, ticket);
        self.last_served.clone_from(&pod.namespace);
        Some(pod)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_and_urgent_writes_go_first_within_each() {
        let mut agenda = Agenda::default();
        for (namespace, name, priority) in [
            ("busy", "spare", Priority::Spare),
            ("busy", "first", Priority::Urgent),
            ("busy", "second", Priority::Urgent),
            ("calm", "ordinary", Priority::Ordinary),
        ] {
            agenda.add(
                &PodKey {
                    namespace: namespace.into(),
                    name: name.into(),
                },
                priority,
            );
        }
        let order: Vec<_> = std::iter::from_fn(|| agenda.take_next())
            .map(|pod| pod.name)
            .collect();
        assert_eq!(order, ["first", "ordinary", "second", "spare"]);
    }
}
