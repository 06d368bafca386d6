//! Nodes that crash, freeze and return, on the real tables and in virtual time.
//!
//! The simulation keeps its own account of who was last granted each operation and disk, and holds
//! every change of the rows against that.

use std::collections::HashMap;

use arneb_rpc::Context;
use fastrand::Rng;

use super::*;
use crate::DatabaseUrl;
use crate::db::Database;
use crate::model::{Task, new_id};

const SEED_COUNT: u64 = 40;
const TURN_COUNT: usize = 400;
const STEP_COUNT: u32 = 4;
const VOLUME_IDS: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
struct Node {
    id: String,
    /// It does nothing until then, and afterwards goes on as if no time had passed
    frozen_until: Option<Timestamp>,
    /// With the last step that it believes to be recorded
    work: Option<(Lease, u32)>,
}

/// The last grant of an operation or a disk
#[derive(Clone, PartialEq)]
struct Grant {
    operation_id: String,
    owner: String,
    epoch: i64,
}

/// Shows that the runs reached the cases that matter
#[derive(Debug, Default)]
struct Tally {
    finished: usize,
    resumed: usize,
    fenced: usize,
    kept_waiting: usize,
}

struct Simulation<'a> {
    tx: &'a Tx<'a>,
    rng: Rng,
    now: Timestamp,
    /// By the id of an operation or a disk, with when it runs out
    grants: HashMap<String, (Grant, Timestamp)>,
    /// How many steps of each operation have been recorded
    steps: HashMap<String, u32>,
    tally: &'a mut Tally,
}

impl Grant {
    fn of(lease: &Lease) -> Self {
        Self { operation_id: lease.id.clone(), owner: lease.owner.clone(), epoch: lease.epoch }
    }
}

fn keys_of(lease: &Lease) -> impl Iterator<Item = &String> {
    lease.disk_ids.iter().chain([&lease.id])
}

impl Simulation<'_> {
    fn run(&mut self) -> Result<()> {
        let mut nodes = [(); 3].map(|()| Node { id: new_id(), ..Node::default() });
        for _ in 0..TURN_COUNT {
            self.now.0 += Duration::from_millis(self.rng.u64(..1500));
            let node = &mut nodes[self.rng.usize(..3)];
            match self.rng.u8(..40) {
                0 => *node = Node { id: new_id(), ..Node::default() },
                1..=3 => {
                    let pause = Duration::from_secs(self.rng.u64(1..40));
                    node.frozen_until = Some(Timestamp(self.now.0 + pause));
                }
                4 => self.request(true)?,
                5..=10 => self.request(false)?,
                _ => self.turn(node)?,
            }
        }
        // With no more faults, everything is finished.
        for turn in 0..TURN_COUNT {
            self.now.0 += Duration::from_secs(1);
            self.turn(&mut nodes[turn % 3])?;
        }
        assert!(!self.tx.exists::<Operation>("", &[])?, "an operation is stuck");
        Ok(())
    }

    /// Begins an operation on a volume, which may cancel the one that it has
    fn request(&mut self, cancels: bool) -> Result<()> {
        let volume = self.tx.get(self.rng.choice(VOLUME_IDS).unwrap())?;
        let mut operation = Operation::on_volume(Task::DeleteVolume, &volume, &Context::default());
        operation.source_id = self.rng.choice(["a", "x", "y", "z"]).map(Into::into);
        match Operation::of(self.tx, &volume.id)? {
            Some(_) if !cancels => return Ok(()),
            Some(earlier) => self.tx.delete::<Operation>(&earlier.id)?,
            None => {}
        }
        self.tx.insert(&operation)
    }

    fn turn(&mut self, node: &mut Node) -> Result<()> {
        if node.frozen_until.is_some_and(|until| until > self.now) {
            return Ok(());
        }
        node.work = match node.work.take() {
            None => self.claim(&node.id)?,
            Some((lease, step)) => self.work(lease, step)?,
        };
        Ok(())
    }

    fn claim(&mut self, owner: &str) -> Result<Option<(Lease, u32)>> {
        let operations = self.tx.select::<Operation>("ORDER BY resource_id", &[])?;
        let Some(operation) = self.rng.choice(operations) else { return Ok(None) };
        let disk_ids = operation.source_id.iter().chain([&operation.volume_id]).cloned().collect();
        let Some(lease) = Lease::claim(self.tx, &operation, disk_ids, owner, self.now)? else {
            self.tally.kept_waiting += 1;
            return Ok(None);
        };
        for key in keys_of(&lease) {
            if let Some((earlier, expires_at)) = self.grants.get(key).cloned() {
                assert!(
                    expires_at <= self.now,
                    "{key} was taken from a lease that had not expired"
                );
                self.grants.retain(|_, (grant, _)| *grant != earlier);
            }
        }
        self.note_term(&lease);
        let step = operation.mark().step;
        assert_eq!(step, self.steps.get(&lease.id).copied().unwrap_or(0), "it resumes elsewhere");
        self.tally.resumed += usize::from(step > 0);
        Ok(Some((lease, step)))
    }

    /// Renews the lease, records a step, or records the end
    fn work(&mut self, lease: Lease, mut step: u32) -> Result<Option<(Lease, u32)>> {
        let (tx, before) = (self.tx, self.rows()?);
        let is_owner = self.grants.get(&lease.id).is_some_and(|it| it.0 == Grant::of(&lease));
        let goes_on = if self.rng.bool() {
            let standing = lease.renew(tx, step as u8, self.now)?;
            if is_owner {
                self.note_term(&lease);
            }
            assert_eq!(standing != Standing::Lost, is_owner);
            // A node may well try one more step before it has noticed.
            true
        } else if step < STEP_COUNT {
            let is_saved =
                lease.save(tx, Mark { step: step + 1, checkpoint: 0 })? == Standing::Held;
            step = if is_saved { step + 1 } else { STEP_COUNT };
            if is_saved {
                let earlier = self.steps.insert(lease.id.clone(), step).unwrap_or(0);
                assert_eq!(earlier + 1, step, "a step was recorded twice, or skipped");
            }
            true
        } else {
            assert_eq!(lease.release(tx, || tx.delete::<Operation>(&lease.id))?, is_owner);
            self.grants.retain(|_, (grant, _)| *grant != Grant::of(&lease));
            self.tally.finished += usize::from(is_owner);
            false
        };
        if !is_owner {
            assert_eq!(self.rows()?, before, "a node that has lost its lease recorded something");
            self.tally.fenced += 1;
        }
        Ok(goes_on.then_some((lease, step)))
    }

    fn note_term(&mut self, lease: &Lease) {
        let term = (Grant::of(lease), Timestamp(self.now.0 + Lease::TERM));
        self.grants.extend(keys_of(lease).map(|key| (key.clone(), term.clone())));
    }

    fn rows(&self) -> Result<Vec<String>> {
        let sql = "SELECT id || ' ' || epoch || ' ' || step || ' ' || percent FROM operations \
                   UNION SELECT id || ' ' || owner || ' ' || epoch || ' ' || expires_at FROM leases";
        self.tx.column(sql, &[])
    }
}

#[tokio::test]
async fn no_step_is_recorded_by_a_node_that_has_lost_its_lease() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&DatabaseUrl::sqlite(folder.path().join("db"))).await.unwrap();
    let runs = database.write(|tx| {
        let sql = "INSERT INTO volumes (id, project_id, user_id, metadata, status, size, type_id, \
                   backend, claimed_gib, is_bootable, is_multiattach, created_at) \
                   SELECT ?1, '', '', '{}', 'available', 1, id, 'ceph', 1, 0, 0, 0 FROM volume_types";
        VOLUME_IDS.iter().try_for_each(|id| tx.execute(sql, &[id]))?;
        let mut tally = Tally::default();
        for seed in 0..SEED_COUNT {
            println!("seed {seed}");
            let (rng, now) = (Rng::with_seed(seed), Timestamp(chrono::DateTime::UNIX_EPOCH));
            let (grants, steps) = Default::default();
            Simulation { tx, rng, now, grants, steps, tally: &mut tally }.run()?;
            Lease::revoke_all(tx, "ceph")?;
        }
        Result::<_>::Ok(tally)
    });
    let tally = runs.await.unwrap();
    let Tally { finished, resumed, fenced, kept_waiting } = tally;
    assert!([finished, resumed, fenced, kept_waiting].iter().all(|&it| it > 100), "{tally:?}");
}
