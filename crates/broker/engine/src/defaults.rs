use arneb_auth::HashAlgorithm;
use arneb_core::{Pattern, QueueType};

/// What a new data folder begins with, and what new users and vhosts get unless they are told otherwise
#[derive(Clone, Debug)]
pub struct Defaults {
    /// The name of the first vhost
    pub vhost: String,
    /// The first user's tags
    pub user_tags: Vec<String>,
    /// What the first user may configure, write and read in the first vhost
    pub permissions: [Pattern; 3],
    /// Whether a later start makes the chosen first user an administrator if none is left
    pub restores_user: bool,
    /// A new vhost's default queue type
    pub queue_type: QueueType,
    /// How a new password is hashed
    pub password_hashing: HashAlgorithm,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            vhost: "/".into(),
            user_tags: vec!["administrator".into()],
            permissions: [".*"; 3].map(|all| Pattern::new(all).expect("it is a pattern")),
            restores_user: true,
            queue_type: QueueType::default(),
            password_hashing: HashAlgorithm::default(),
        }
    }
}
