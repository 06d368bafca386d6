//! Batches on their way to the followers, and a leader whose disk falls behind.
