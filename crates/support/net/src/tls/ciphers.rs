//! The versions and cipher suites that an operator can choose from.

use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, SupportedProtocolVersion};

/// A version of TLS that Arneb speaks
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsVersion {
    /// TLS 1.2
    V1_2,
    /// TLS 1.3
    V1_3,
}

impl TlsVersion {
    /// Both, the older first
    pub const ALL: [Self; 2] = [Self::V1_2, Self::V1_3];

    /// Finds one by Erlang's name, such as `tlsv1.2`, in any case
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.name().eq_ignore_ascii_case(name))
    }

    /// Erlang's name for it
    pub fn name(self) -> &'static str {
        match self {
            Self::V1_2 => "tlsv1.2",
            Self::V1_3 => "tlsv1.3",
        }
    }

    pub(super) fn to_rustls(self) -> &'static SupportedProtocolVersion {
        match self {
            Self::V1_2 => &TLS12,
            Self::V1_3 => &TLS13,
        }
    }
}

/// A cipher suite that Arneb has. Each has forward secrecy and authenticated encryption
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cipher {
    name: &'static str,
    pub(super) suite: CipherSuite,
}

impl Cipher {
    /// Every one
    pub const ALL: [Self; 9] = {
        use CipherSuite::*;
        const fn new(name: &'static str, suite: CipherSuite) -> Cipher {
            Cipher { name, suite }
        }
        [
            new("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
            new("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
            new("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
            new("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
            new("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
            new("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
            new("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
            new("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
            new("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
        ]
    };

    /// Finds one by OpenSSL's name or by IANA's, in any case
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|cipher| {
            let mut names = [cipher.name].into_iter().chain(cipher.suite.as_str());
            names.any(|known| known.eq_ignore_ascii_case(name))
        })
    }

    /// OpenSSL's name for it
    pub fn name(self) -> &'static str {
        self.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_suite_of_the_provider_has_its_name() {
        let provided = crate::tls::provider().cipher_suites.clone();
        let provided = Vec::from_iter(provided.iter().map(|it| it.suite()));
        assert_eq!(provided, Cipher::ALL.map(|cipher| cipher.suite));
    }
}
