//! Names that the broker makes up.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

/// A name that nobody can guess
pub fn generate_name(prefix: &str) -> String {
    let mut random = [0; 16];
    getrandom::fill(&mut random).expect("the system has a source of randomness");
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random))
}
