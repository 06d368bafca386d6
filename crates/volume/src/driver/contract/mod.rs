//! What every driver promises, tested with real bytes.
//!
//! The tests run on files, unless `ARNEB_TEST_STORAGE` names other storage, as the suites in
//! `interop/` do: `rbd:POOL`, `thin:GROUP`, `thick:GROUP` or `nfs:HOST:/PATH`.

mod site;

use std::sync::Arc;
use std::{iter, thread};

use self::site::{Model, Site};
use super::progress::testing::{Ending, Fuse};
use super::{Access, Error, Progress, Result, copy};

/// Calls `round` with a kill at each of a call's first steps, and then at ever later ones, until the
/// call comes to its end first. `round` returns what the call returned.
fn kill_at_each_step(mut round: impl FnMut(&Arc<Fuse>, Progress) -> Result<()>) {
    for checks in iter::successors(Some(0), |&n| Some(if n < 8 { n + 1 } else { n * 8 })) {
        let fuse = Arc::new(Fuse::default());
        match round(&fuse, fuse.allow(checks)) {
            Err(Error::Stopped) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// Kills a create of `model` at each step. It is then resumed, or else deleted as it is.
fn kill_creates(site: &Site, model: impl Fn() -> Model, source: Option<&Model>) {
    for is_resumed in [true, false] {
        kill_at_each_step(|fuse, progress| {
            let model = model();
            let outcome = site.create(&model, source, &progress);
            if is_resumed {
                site.create(&model, source, &fuse.allow(usize::MAX)).unwrap();
                site.assert_holds(&model);
            }
            site.delete(&model);
            outcome
        });
    }
}

fn orders(items: &[usize]) -> Vec<Vec<usize>> {
    if items.is_empty() {
        return vec![Vec::new()];
    }
    let ending_with = |&last: &usize| {
        let rest = Vec::from_iter(items.iter().copied().filter(|&it| it != last));
        orders(&rest).into_iter().map(move |order| [order, vec![last]].concat())
    };
    items.iter().flat_map(ending_with).collect()
}

fn delete_in_order(site: &Site, family: &[Model], order: &[usize]) {
    println!("order {order:?}");
    for (done, &index) in order.iter().enumerate() {
        site.delete(&family[index]);
        order[done + 1..].iter().for_each(|&index| site.assert_holds(&family[index]));
    }
    site.assert_nothing_is_left();
}

/// Each is a clone of the one before, with some marks of its own
fn make_chain(site: &Site, length: usize) -> Vec<Model> {
    let mut chain = vec![site.make_marked()];
    for kept in 1..length {
        let mut clone = site.make(chain[kept - 1].copy(1), chain.last());
        site.mark(&mut clone, kept);
        chain.push(clone);
    }
    chain
}

#[test]
fn copies_hold_the_bytes_of_their_moment_and_each_call_can_be_repeated() {
    let site = Site::open();
    let mut volume = site.make_marked();
    let snapshot = site.make(volume.snapshot(), Some(&volume));
    site.mark(&mut volume, 1);
    let mut restored = site.make(snapshot.copy(2), Some(&snapshot));
    let mut clone = site.make(volume.copy(1), Some(&volume));
    [&mut volume, &mut restored, &mut clone].into_iter().for_each(|it| site.mark(it, 2));

    let sources = [
        (&snapshot, Some(&volume)),
        (&restored, Some(&snapshot)),
        (&clone, Some(&volume)),
        (&volume, None),
    ];
    for (model, source) in sources {
        site.create(model, source, &Progress::default()).unwrap();
        site.assert_holds(model);
    }
    for model in [&clone, &restored, &snapshot, &volume].repeat(2) {
        site.delete(model);
    }
    site.assert_nothing_is_left();
}

#[test]
fn new_room_never_shows_an_earlier_volumes_bytes() {
    let site = Site::open();
    let mut earlier = site.make(Model::empty(3), None);
    site.mark(&mut earlier, 0);
    site.delete(&earlier);

    let mut volume = site.make(Model::empty(1), None);
    site.assert_holds(&volume);
    volume.size_gib = 3;
    site.driver.extend(&volume.id, 3, &Progress::default()).unwrap();
    site.assert_holds(&volume);
    site.delete(&volume);
}

#[test]
fn revert_keeps_the_size_and_extend_never_shrinks() {
    let (site, progress) = (Site::open(), Progress::default());
    let mut volume = site.make_marked();
    let snapshot = site.make(volume.snapshot(), Some(&volume));
    [2, 2, 1].iter().for_each(|&gib| site.driver.extend(&volume.id, gib, &progress).unwrap());
    volume.size_gib = 2;
    site.assert_holds(&volume);

    site.mark(&mut volume, 0);
    site.driver.revert(&volume.id, 2, &snapshot.id, &Progress::default()).unwrap();
    volume.marks = snapshot.marks.clone();
    site.assert_holds(&volume);
    delete_in_order(&site, &[snapshot, volume], &[0, 1]);
}

#[test]
fn copier_takes_the_bytes_that_a_clone_shares() {
    let site = Site::open();
    let mut family = make_chain(&site, 2);
    let target = site.make(family[1].copy(1), None);
    let open = |model: &Model, access| site.driver.open(model.disk(), access).unwrap();
    copy(&*open(&family[1], Access::Read), &*open(&target, Access::Write), &Progress::default())
        .unwrap();
    family.push(target);
    delete_in_order(&site, &family, &[0, 1, 2]);
}

#[test]
fn volume_that_is_deleted_can_be_made_again_while_its_clones_live() {
    let site = Site::open();
    let (mut volume, mut clones) = (Model::empty(1), Vec::new());
    for kept in 0..2 {
        volume.marks.clear();
        volume = site.make(volume, None);
        site.assert_holds(&volume);
        site.mark(&mut volume, kept);
        clones.push(site.make(volume.copy(1), Some(&volume)));
        site.delete(&volume);
    }
    site.assert_holds(&clones[0]);
    delete_in_order(&site, &clones, &[0, 1]);
}

#[test]
fn deletes_of_a_volume_a_snapshot_and_their_copies_in_every_order_leave_nothing() {
    let site = Site::open();
    // The API deletes a volume only after its snapshots.
    let is_allowed = |order: &Vec<usize>| order.iter().find(|&&it| it < 2) == Some(&1);
    for order in orders(&[0, 1, 2, 3]).into_iter().filter(is_allowed) {
        let mut volume = site.make_marked();
        let snapshot = site.make(volume.snapshot(), Some(&volume));
        site.mark(&mut volume, 1);
        let restored = site.make(snapshot.copy(1), Some(&snapshot));
        let clone = site.make(volume.copy(1), Some(&volume));
        delete_in_order(&site, &[volume, snapshot, restored, clone], &order);
    }
}

#[test]
fn deletes_of_a_chain_of_clones_in_every_order_leave_nothing() {
    let site = Site::open();
    for order in orders(&[0, 1, 2]) {
        delete_in_order(&site, &make_chain(&site, 3), &order);
    }
}

#[test]
fn cached_image_and_its_clones_are_deleted_in_every_order_and_outlast_kills() {
    let site = Site::open();
    let make_cached = || {
        let cached = Model { is_cached: true, ..site.make_marked() };
        kill_at_each_step(|_, progress| site.driver.prepare_cached(&cached.id, &progress));
        cached
    };
    for order in orders(&[0, 1, 2]) {
        let cached = make_cached();
        let [mut same, larger] = [1, 2].map(|gib| site.make(cached.copy(gib), Some(&cached)));
        site.mark(&mut same, 1);
        delete_in_order(&site, &[cached, same, larger], &order);
    }
    kill_at_each_step(|fuse, progress| {
        let cached = make_cached();
        let clone = cached.copy(2);
        let outcome = site.create(&clone, Some(&cached), &progress);
        site.create(&clone, Some(&cached), &fuse.allow(usize::MAX)).unwrap();
        delete_in_order(&site, &[cached, clone], &[0, 1]);
        outcome
    });
}

#[test]
fn deletes_of_a_long_chain_all_at_once_leave_nothing() {
    let site = Site::open();
    let chain = make_chain(&site, 5);
    chain.iter().for_each(|model| site.assert_holds(model));
    let (driver, progress) = (&site.driver, &Progress::default());
    thread::scope(|scope| {
        for model in &chain {
            scope.spawn(move || {
                while let Err(error) = driver.delete(model.disk(), progress) {
                    assert!(error.is_transient(), "{error}");
                }
            });
        }
    });
    site.assert_nothing_is_left();
}

#[test]
fn killed_create_is_finished_or_deleted() {
    let site = Site::open();
    let volume = site.make_marked();
    kill_creates(&site, || Model::empty(1), None);
    kill_creates(&site, || volume.snapshot(), Some(&volume));
    kill_creates(&site, || volume.copy(2), Some(&volume));
    let snapshot = site.make(volume.snapshot(), Some(&volume));
    kill_creates(&site, || snapshot.copy(1), Some(&snapshot));
    delete_in_order(&site, &[snapshot, volume], &[0, 1]);
}

#[test]
fn killed_delete_is_finished() {
    let site = Site::open();
    let resume = |model: &Model, fuse: &Arc<Fuse>, progress| {
        let outcome = site.driver.delete(model.disk(), &progress);
        site.driver.delete(model.disk(), &fuse.allow(usize::MAX)).unwrap();
        outcome
    };
    kill_at_each_step(|fuse, progress| {
        let chain = make_chain(&site, 2);
        site.delete(&chain[0]);
        let outcome = resume(&chain[1], fuse, progress);
        site.assert_nothing_is_left();
        outcome
    });
    let volume = site.make_marked();
    kill_at_each_step(|fuse, progress| {
        let snapshot = site.make(volume.snapshot(), Some(&volume));
        let restored = site.make(snapshot.copy(1), Some(&snapshot));
        let outcome = resume(&snapshot, fuse, progress);
        site.assert_holds(&restored);
        site.delete(&restored);
        outcome
    });
    delete_in_order(&site, &[volume], &[0]);
}

#[test]
fn killed_revert_and_extend_are_finished() {
    let site = Site::open();
    let mut volume = site.make_marked();
    let snapshot = site.make(volume.snapshot(), Some(&volume));
    kill_at_each_step(|fuse, progress| {
        site.mark(&mut volume, 0);
        let outcome = site.driver.revert(&volume.id, 1, &snapshot.id, &progress);
        site.driver.revert(&volume.id, 1, &snapshot.id, &fuse.allow(usize::MAX)).unwrap();
        volume.marks = snapshot.marks.clone();
        site.assert_holds(&volume);
        outcome
    });
    site.delete(&snapshot);
    kill_at_each_step(|fuse, progress| {
        volume.size_gib += 1;
        let outcome = site.driver.extend(&volume.id, volume.size_gib, &progress);
        site.driver.extend(&volume.id, volume.size_gib, &fuse.allow(usize::MAX)).unwrap();
        site.assert_holds(&volume);
        outcome
    });
    delete_in_order(&site, &[volume], &[0]);
}

#[test]
fn extension_that_fails_or_is_cancelled_gives_its_room_back() {
    let site = Site::open();
    let mut volume = site.make_marked();
    let holdings = site.holdings();
    for ending in [Ending::Failure, Ending::Cancel] {
        // After two checks, thick LVM has taken the new extents and is wiping them.
        for checks in [0, 2] {
            let progress = Fuse::with(ending).allow(checks);
            if site.driver.extend(&volume.id, volume.size_gib + 1, &progress).is_ok() {
                volume.size_gib += 1;
            }
            site.assert_holds(&volume);
            site.assert_has_only(&holdings);
        }
    }
    delete_in_order(&site, &[volume], &[0]);
}

#[test]
fn what_is_in_the_inventory_is_adopted_under_another_name_with_its_bytes() {
    let site = Site::open();
    let volume = site.make_marked();
    let snapshot = site.make(volume.snapshot(), Some(&volume));
    let adopted = volume.copy(volume.size_gib);
    let adopted_snapshot = adopted.snapshot();
    // Some storage finds a snapshot only through its volume, which has its new name by then.
    for (old, new, owner) in
        [(&volume, &adopted, &volume), (&snapshot, &adopted_snapshot, &adopted)]
    {
        let found = site.driver.inventory(Some(&owner.disk().to_string())).unwrap();
        let found = found.into_iter().find(|it| it.name.ends_with(&old.id)).unwrap();
        assert_eq!(
            (found.size_bytes >> 30, found.is_snapshot),
            (old.size_gib, old.volume_id.is_some())
        );
        (0..2).for_each(|_| site.driver.adopt(&found.name, new.disk()).unwrap());
        site.assert_holds(new);
    }
    assert!(site.driver.names().unwrap().contains(&adopted.disk().to_string()));
    [adopted_snapshot, adopted].iter().for_each(|model| site.delete(model));
    site.assert_nothing_is_left();
}
