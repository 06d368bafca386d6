use super::Address;

/// Where a message goes, which decides what its sender declares and what "no queue" means
#[derive(Clone, Copy)]
pub(crate) enum Route<'a> {
    Call(&'a Address),
    Cast(&'a Address),
    Fanout(&'a Address),
    Notification(&'a Address),
    Reply { queue: &'a str },
}

impl<'a> Route<'a> {
    /// Returns what an error calls the destination
    pub(crate) fn name(self) -> &'a str {
        let (exchange, key) = self.exchange_and_key();
        if matches!(self, Self::Fanout(_)) { exchange } else { key }
    }

    pub(super) fn address(self) -> Option<&'a Address> {
        match self {
            Self::Call(to) | Self::Cast(to) | Self::Fanout(to) | Self::Notification(to) => Some(to),
            Self::Reply { .. } => None,
        }
    }

    pub(super) fn exchange_and_key(self) -> (&'a str, &'a str) {
        match self {
            Self::Call(to) | Self::Cast(to) | Self::Fanout(to) | Self::Notification(to) => {
                (&to.exchange.name, &to.key)
            }
            Self::Reply { queue } => ("", queue),
        }
    }
}
