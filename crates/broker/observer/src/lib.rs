//! Follows oslo.messaging's RPC inside the broker, and explains it.
//!
//! The broker hands an [`Observer`] what its vhosts [observe](arneb_core::Observation), and a
//! management layer asks it [why](Observer::why) a call timed out, [where](Observer::trace) a
//! request went, how each [method](Observer::methods) fares and [what is wrong](Observer::doctor).
//!
//! Only `observer` and `inbox` know of threads and the clock. The `Tracker` behind them is a state
//! machine, so the tests tell it stories in virtual time.
//!
//! Bodies hold live tokens. All that is ever read from one is what `glance` names: the method, the
//! ids, the reply queue, the call monitor's timeout and a failure's class.

mod complaints;
mod doctor;
mod explain;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod glance;
mod hop;
mod hops;
mod inbox;
mod mask;
mod methods;
mod observer;
mod parties;
mod pasted;
mod queries;
mod report;
#[cfg(test)]
mod tests;
mod timeouts;
mod tracker;
mod words;

pub use doctor::Survey;
pub use mask::{mask_body, mask_value};
pub use methods::{Histogram, Tally};
pub use observer::Observer;
pub use pasted::{PastedId, find_id, find_msg_id, find_request_id};
pub use report::{
    Coverage, Edge, Explanation, Fault, Finding, HopReport, Kind, Latencies, MethodReport, Moment,
    Process, Step, Verdict,
};
pub use words::Span;

/// Names a vhost to the observer. One that is deleted and made again gets another
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VhostId(u64);

/// The vhosts that a question is about, with their names. An answer tells of no other
pub type Scope<'a> = &'a [(VhostId, &'a str)];

/// A moment in microseconds since 1970, or a length of time
type Micros = u64;

/// The moment that never comes
const NEVER: Micros = Micros::MAX;
const SECOND: Micros = 1_000_000;

/// How the observer's memory is shared out
#[derive(Clone, Copy, Debug)]
struct Budget {
    /// For each of two: the batch that gathers, and the one that is being read
    batch_bytes: usize,
    hop_bytes: usize,
    method_bytes: usize,
    /// For the one body that is being decompressed
    inflated_bytes: usize,
}

impl Budget {
    fn new(bytes: usize) -> Self {
        let share = bytes / 32;
        // The last share is for what the doctor is told, for recovered calls, and for the allocator.
        Self {
            batch_bytes: 4 * share,
            hop_bytes: 16 * share,
            method_bytes: 6 * share,
            inflated_bytes: share,
        }
    }
}
