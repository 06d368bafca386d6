//! The nodes that are listening to this one's reports. That is how a node that has moved is found.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::Address;

/// What a node has said of itself in its greeting
pub(crate) struct Caller {
    pub(crate) address: Address,
    pub(crate) cluster_id: Option<u64>,
    pub(crate) has_data: bool,
}

#[derive(Default)]
pub(crate) struct Callers(Mutex<Vec<Weak<Caller>>>);

impl Callers {
    /// Lists `caller` for as long as the result is kept
    pub(crate) fn add(&self, caller: Caller) -> Arc<Caller> {
        let caller = Arc::new(caller);
        let mut callers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        callers.retain(|it| it.strong_count() > 0);
        callers.push(Arc::downgrade(&caller));
        caller
    }

    pub(crate) fn all(&self) -> Vec<Arc<Caller>> {
        let callers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        callers.iter().filter_map(Weak::upgrade).collect()
    }
}
