//! Who may log in, to which vhosts, and do what there.

mod directory;
mod first_user;
mod grants;
mod password;
mod records;

pub use directory::{Directory, EditError};
pub(crate) use first_user::first_edits;
pub use grants::{Denied, Grants, Right};
pub use password::{HashAlgorithm, LoginError, PasswordHash};
pub use records::{Edit, Permission, TopicPermission, User, UserLimits, VhostLimits, VhostSpec};
