//! How far a federated message may travel.

use arneb_amqp::{Table, Value};

use crate::Refusal;

/// What a downstream broker takes: no message that has come too far, or that it has had already
///
/// Each federation link adds a table to the header `x-received-from`, which names its upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HopLimit {
    /// The most links that a message may cross
    pub hops_max: i64,
    /// The downstream's cluster name
    pub cluster_name: Option<Box<str>>,
    /// The downstream's vhost
    pub vhost: Option<Box<str>>,
}

impl HopLimit {
    /// The type of the exchange that applies a limit at the upstream, and is otherwise a fanout
    pub const EXCHANGE_TYPE: &str = "x-federation-upstream";
    /// The header that lists a message's hops, the last one first
    pub const HEADER: &str = "x-received-from";

    pub(crate) fn from_arguments(arguments: Table<'_>) -> Result<Self, Refusal> {
        let text = |name| arguments.get(name).and_then(Value::as_str).map(Box::from);
        let hops_max = arguments.get("x-max-hops").and_then(Value::as_integer);
        Ok(Self {
            hops_max: hops_max.ok_or(Refusal::NoMaxHops)?,
            cluster_name: text("x-downstream-name"),
            vhost: text("x-downstream-vhost"),
        })
    }

    /// Whether a message with these headers may cross one more link
    pub fn admits(&self, headers: Table<'_>) -> bool {
        let Some(Value::Array(hops)) = headers.get(Self::HEADER) else { return true };
        let names = self.cluster_name.as_deref().zip(self.vhost.as_deref());
        (hops.iter().count() as i64) < self.hops_max
            && names.is_none_or(|(name, vhost)| !hops.iter().any(|it| Self::is_at(it, name, vhost)))
    }

    /// Whether an entry of `x-received-from`, or of a binding's `x-bound-from`, names this place
    pub fn is_at(hop: Value<'_>, cluster_name: &str, vhost: &str) -> bool {
        let Value::Table(hop) = hop else { return false };
        hop.get("cluster-name") == Some(cluster_name.into())
            && hop.get("vhost") == Some(vhost.into())
    }
}

#[cfg(test)]
mod tests {
    use arneb_amqp::{ArrayBuf, TableBuf};

    use super::*;

    #[test]
    fn a_message_stops_at_the_limit_and_never_comes_back() {
        let limit =
            HopLimit { hops_max: 2, cluster_name: Some("east".into()), vhost: Some("/".into()) };
        let admits = |places: &[(&str, &str)]| {
            let mut hops = ArrayBuf::default();
            for &(name, vhost) in places {
                let hop =
                    TableBuf::from_iter([("cluster-name", name.into()), ("vhost", vhost.into())]);
                hops.push(Value::Table(hop.as_table()));
            }
            let headers = TableBuf::from_iter([(HopLimit::HEADER, Value::Array(hops.as_array()))]);
            limit.admits(headers.as_table())
        };
        assert!(admits(&[]) && admits(&[("west", "/")]) && admits(&[("east", "other")]));
        assert!(!admits(&[("east", "/")]));
        assert!(!admits(&[("west", "/"), ("north", "/")]));
    }
}
