//! Replication under load, and a leader whose disk falls behind.
