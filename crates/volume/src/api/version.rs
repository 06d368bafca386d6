//! Microversions. The major is always 3, so a version is its minor.

use hyper::{HeaderMap, StatusCode};

use super::fault::{Fault, Result};

pub(super) const HEADER: &str = "openstack-api-version";
pub(super) const LATEST: u32 = 71;

/// Returns the version that the client asks for. The header may name other services too.
pub(super) fn requested(headers: &HeaderMap) -> Result<u32> {
    let entries = headers
        .get_all(HEADER)
        .iter()
        .flat_map(|value| value.to_str().unwrap_or("volume ?").split(','));
    let mut ours = entries.filter_map(|entry| entry.trim().strip_prefix("volume"));
    let Some(text) = ours.next().map(str::trim) else { return Ok(0) };
    if text == "latest" {
        return Ok(LATEST);
    }
    match text.split_once('.').map(|(major, minor)| (major.parse::<u32>(), minor.parse())) {
        Some((Ok(3), Ok(minor))) if minor <= LATEST => Ok(minor),
        Some((Ok(_), Ok(_))) => Err(Fault::new(
            StatusCode::NOT_ACCEPTABLE,
            format!(
                "Version {text} is not supported by the API. Minimum is 3.0 and maximum is 3.{LATEST}."
            ),
        )),
        _ => Err(Fault::bad_request(format!(
            "API Version String {text} is of invalid format. Must be of format MajorNum.MinorNum."
        ))),
    }
}
