//! The keys that the three kinds of TLS listener have in common, and logins by certificate.

use arneb_net::{Cipher, TlsVersion};

use super::{Mapper, Result};
use crate::conf::Entry;

impl Mapper<'_> {
    /// Maps the keys under `from` onto the settings that begin with `to`, if there is a `listener`
    ///
    /// Returns whether clients are asked for a certificate.
    pub(super) fn tls(&mut self, from: &str, to: &str, listener: Option<&Entry>) -> Result<bool> {
        let names =
            ["certfile", "keyfile", "cacertfile", "verify", "fail_if_no_peer_cert", "depth"];
        let [certificate, key, authorities, verify, is_required, depth] =
            names.map(|name| self.conf.take(&format!("{from}.{name}")));
        let [versions, ciphers] =
            ["versions", "ciphers"].map(|name| self.conf.take_list(&format!("{from}.{name}")));
        let verify = match verify {
            Some(entry) if entry.one_of(&["verify_peer", "verify_none"])? == "verify_peer" => {
                Some(entry)
            }
            _ => None,
        };
        let needs_certificate = is_required.as_ref().map(Entry::boolean).transpose()?;
        let Some(listener) = listener else {
            if let Some(certificate) = &certificate {
                self.pass_over(certificate, "no listener uses it");
            }
            return Ok(false);
        };
        let certificate =
            certificate.ok_or_else(|| listener.error(format!("TLS needs {from}.certfile")))?;
        let key = key.as_ref().unwrap_or(&certificate);
        self.give(&format!("{to}_cert"), &certificate, &certificate.value);
        self.give(&format!("{to}_key"), key, &key.value);

        let versions =
            if versions.is_empty() { self.conf.peek_list("ssl.versions") } else { versions };
        if let Some(unknown) = versions.iter().find(|it| !is_a_version(it)) {
            return Err(unknown.error("expected tlsv1.3, tlsv1.2 or an older version"));
        }
        let version = |name: &str| TlsVersion::named(name).map(TlsVersion::name);
        self.narrow(&format!("{to}_versions"), &versions, version, "TLS 1.2 and 1.3")?;
        let cipher = |name: &str| Cipher::named(name).map(Cipher::name);
        let ours = "the suites of TLS 1.3, and ECDHE with AES-GCM or ChaCha20";
        self.narrow(&format!("{to}_ciphers"), &ciphers, cipher, ours)?;

        let Some(verify) = verify else {
            return match is_required.filter(|_| needs_certificate == Some(true)) {
                Some(entry) => Err(entry.error(format!("it needs {from}.verify = verify_peer"))),
                None => Ok(false),
            };
        };
        let authorities =
            authorities.ok_or_else(|| verify.error(format!("it needs {from}.cacertfile")))?;
        self.give(&format!("{to}_client_ca"), &authorities, &authorities.value);
        // Erlang's default, from version 26 on.
        let need = if needs_certificate.unwrap_or(true) { "required" } else { "optional" };
        self.give(&format!("{to}_client_cert"), &verify, need);
        if let Some(depth) = depth {
            self.give(&format!("{to}_client_depth"), &depth, depth.integer()?);
        }
        Ok(true)
    }

    /// Gives those of a list that Arneb has. Allowing fewer is safe, as long as one is left
    fn narrow(
        &mut self,
        key: &str,
        listed: &[Entry],
        known: impl Fn(&str) -> Option<&'static str>,
        ours: &str,
    ) -> Result {
        let Some(first) = listed.first() else { return Ok(()) };
        let kept = Vec::from_iter(listed.iter().filter_map(|entry| known(&entry.value)));
        if kept.is_empty() {
            return Err(first.error(format!("Arneb has none of this list; it has {ours}")));
        }
        for lacking in listed.iter().filter(|entry| known(&entry.value).is_none()) {
            self.pass_over(lacking, &format!("Arneb has only {ours}"));
        }
        self.give_all(key, Some(first), kept);
        Ok(())
    }

    pub(super) fn certificate_login(&mut self, is_used: bool) -> Result {
        let entry = self.conf.take("ssl_cert_login_from");
        let parts =
            ["distinguished_name", "common_name", "subject_alternative_name", "subject_alt_name"];
        let part = entry.as_ref().map_or(Ok(parts[0]), |entry| entry.one_of(&parts))?;
        match entry {
            Some(entry) if !is_used => {
                self.pass_over(&entry, "no client can log in with EXTERNAL and a certificate");
            }
            Some(entry) if part.starts_with("subject") => {
                return Err(
                    entry.error("Arneb takes a user's name only from a certificate's subject")
                );
            }
            _ if is_used => self.give_all("tls_login_from", entry.as_ref(), [part]),
            _ => {}
        }
        Ok(())
    }
}

fn is_a_version(entry: &Entry) -> bool {
    ["tlsv1.3", "tlsv1.2", "tlsv1.1", "tlsv1", "sslv3"].iter().any(|name| entry.is(name))
}
