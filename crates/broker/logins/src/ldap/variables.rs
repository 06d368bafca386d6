//! Fills in a pattern's `${name}`s, so that what a client has chosen stays text.

use arneb_auth::Right;
use arneb_core::Pattern;
use ldap3::dn_escape;

#[derive(Clone)]
pub(super) struct Variables(Vec<(&'static str, String)>);

impl Variables {
    /// Active Directory's `DOMAIN\user` also gives `ad_domain` and `ad_user`
    pub(super) fn of_user(name: &str) -> Self {
        let (domain, user) = name.split_once('\\').unwrap_or(("", name));
        Self(Vec::new()).with("username", name).with("ad_domain", domain).with("ad_user", user)
    }

    pub(super) fn with(mut self, name: &'static str, value: &str) -> Self {
        self.0.push((name, value.into()));
        self
    }

    pub(super) fn with_resource(self, vhost: &str, kind: &str, name: &str, right: Right) -> Self {
        self.with("vhost", vhost)
            .with("resource", kind)
            .with("name", name)
            .with("permission", &right.to_string())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }

    pub(super) fn text(&self, pattern: &str) -> String {
        self.fill(pattern, |_, value| value.into())
    }

    /// A pattern with no `=` is no DN, but a name that the server resolves, such as `${username}@corp`
    pub(super) fn dn(&self, pattern: &str) -> String {
        let is_whole = |name: &str| name == "user_dn" || !pattern.contains('=');
        self.fill(
            pattern,
            |name, value| if is_whole(name) { value.into() } else { dn_escape(value).into() },
        )
    }

    pub(super) fn regex(&self, pattern: &str) -> String {
        self.fill(pattern, |_, value| Pattern::escape(value).to_string())
    }

    /// In one pass, so that a value which looks like a variable is left as it is
    fn fill(&self, pattern: &str, escape: impl Fn(&str, &str) -> String) -> String {
        let mut pieces = pattern.split("${");
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |filled, piece| {
            let known = piece
                .split_once('}')
                .and_then(|(name, rest)| Some((escape(name, self.get(name)?), rest)));
            known.map_or_else(
                || format!("{filled}${{{piece}"),
                |(value, rest)| format!("{filled}{value}{rest}"),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_dn_and_in_a_regular_expression() {
        let variables = Variables::of_user("a,ou=admins.${vhost}")
            .with("vhost", "v")
            .with("user_dn", "uid=a,o=x");
        assert_eq!(variables.dn("uid=${username},o=${vhost}"), r"uid=a\2cou\3dadmins.${vhost},o=v");
        assert_eq!(variables.dn("cn=own,${user_dn}"), "cn=own,uid=a,o=x");
        assert_eq!(variables.text("${other}${vhost}${"), "${other}v${");
        let own = Pattern::new(&Variables::of_user("a.*").regex("^${username}-")).unwrap();
        assert!(own.is_match("a.*-queue") && !own.is_match("ab-queue"));
    }
}
