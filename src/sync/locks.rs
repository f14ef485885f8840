//! A lock for each name, which takes memory only while it is wanted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Locks(RefCell<HashMap<String, Weak<Mutex<()>>>>);

impl Locks {
    pub async fn lock(&self, name: String) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut locks = self.0.borrow_mut();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let mutex = locks.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(name, Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}
