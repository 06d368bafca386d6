use arneb_format::FormatLevel;
use arneb_store::SimDisk;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{AsyncRuntime, StorageError};

use super::{Runtime, member_address, replica_on};
use crate::MemberAddress;
use crate::raft::{LogStore, StateMachine, Types};

/// The suite makes members up
impl Default for MemberAddress {
    fn default() -> Self {
        member_address(1)
    }
}

struct Builder;

/// Ends the workers of its replica
struct Owner(u16);

impl Drop for Owner {
    fn drop(&mut self) {
        super::kill(|owner| owner == self.0);
    }
}

impl StoreBuilder<Types, LogStore, StateMachine, Owner> for Builder {
    async fn build(&self) -> Result<(Owner, LogStore, StateMachine), StorageError<Types>> {
        let owner = fastrand::u16(1..);
        let replica =
            replica_on(&SimDisk::new(0), owner, FormatLevel::NEWEST, |error| panic!("{error}"));
        Ok((Owner(owner), LogStore(replica.clone()), StateMachine::new(replica)))
    }
}

#[test]
fn openrafts_own_storage_suite_passes_on_the_journal() {
    fastrand::seed(1);
    Runtime::new(1).run_until(Suite::test_all(Builder)).unwrap();
}
