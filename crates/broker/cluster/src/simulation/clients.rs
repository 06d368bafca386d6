//! Clients that stay connected while the leader changes.
