//! Who may log in, to which vhosts, and do what there.
//!
//! A [`Directory`] holds the users, vhosts and permissions, and changes only by [`Edit`]s.
//! [`Grants`] are what it allows one user in one vhost, in a form that is quick to check.

mod directory;
mod grants;
mod password;
mod records;

use std::sync::Arc;

pub use directory::{Directory, EditError};
pub use grants::{Denied, Grants, Right};
pub use password::{HashAlgorithm, LoginError, PasswordHash};
pub use records::{
    Edit, Permission, Session, SessionKey, TopicPermission, User, UserLimits, VhostLimits,
    VhostSpec,
};

/// On whose behalf a client acts
#[derive(Clone, Debug)]
pub enum Principal {
    /// A user as it was when it logged in. Its permissions apply, whatever its tags
    User(Arc<User>),
    /// The operator, for an import or a change of policies. No permission applies
    Operator,
}
