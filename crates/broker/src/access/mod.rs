//! Who may log in, to which vhosts, and do what there.

mod directory;
mod grants;
mod password;

pub use directory::{
    Directory, Edit, EditError, LoginError, Permission, TopicPermission, User, UserLimits,
    VhostLimits, VhostSpec,
};
pub use grants::{Denied, Grants, Right};
pub use password::{HashAlgorithm, PasswordHash};
