//! Who may log in, to which vhosts, and do what there.
//!
//! A [`Directory`] holds the users, vhosts and permissions, and changes only by [`Edit`]s.
//! [`Grants`] are what it allows one user in one vhost, in a form that is quick to check.
//! An [`Authority`] stands for the backends outside the broker, whose users have a [`Pass`] instead.

mod answers;
mod directory;
mod grants;
mod outside;
mod password;
mod records;
mod scope;

use std::sync::Arc;

pub use answers::Answers;
pub use directory::{Directory, EditError};
pub use grants::{Denied, Grants, Right};
pub use outside::{Answer, Authority, Basis, Claim, Pass, Question, Ruling};
pub use password::{HashAlgorithm, LoginError, PasswordHash};
pub use records::{
    Edit, Parameter, ParameterKey, Permission, Session, SessionKey, TopicPermission, User,
    UserLimits, VhostLimits, VhostSpec,
};
pub use scope::{Scope, Wildcard};

/// On whose behalf a client acts
#[derive(Clone, Debug)]
pub enum Principal {
    /// A user as it was when it logged in. Its permissions apply, whatever its tags
    User(Arc<User>),
    /// One whom an outside backend has let in. Whoever opens a vhost for it has asked if it may
    Outsider(Arc<Pass>),
    /// The operator, for an import or a change of policies. No permission applies
    Operator,
}

impl From<&Arc<User>> for Principal {
    fn from(user: &Arc<User>) -> Self {
        Self::User(user.clone())
    }
}
