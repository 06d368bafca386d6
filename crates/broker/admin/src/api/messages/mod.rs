//! Messages over HTTP.

pub(super) mod moving;
pub(super) mod publishing;
pub(super) mod reading;
