//! A slot map that can be copied as it was at one moment, while it goes on changing.

use std::mem;
use std::ops::{Index, IndexMut};
use std::task::Poll;

use slotmap::{Key, SlotMap};

/// What a [`Table`] holds
pub(crate) trait Imaged {
    type Image;

    /// A copy of what is durable, if anything is. It must be quick: large parts are shared
    fn image(&mut self) -> Option<Self::Image>;

    /// About how many messages [`Self::image`] copies
    fn image_len(&self) -> usize {
        0
    }
}

/// A vhost's queues, exchanges or channels
///
/// After [`Self::begin_snapshot`], each value's image is taken just before it is first changed or
/// removed, or else when [`Self::poll_snapshot`] comes to it. So all images are of the same moment,
/// and no turn has to take them all.
pub(crate) struct Table<K: Key, V: Imaged> {
    slots: SlotMap<K, Slot<V>>,
    /// Counts the snapshots
    epoch: u32,
    is_imaging: bool,
    images: Vec<(K, V::Image)>,
    /// The values that `poll_snapshot` has yet to look at; `None` until its first call
    unvisited: Option<Vec<K>>,
}

struct Slot<V> {
    value: V,
    /// The last snapshot that has its image, or that began before it existed
    epoch: u32,
}

impl<K: Key, V: Imaged> Default for Table<K, V> {
    fn default() -> Self {
        let slots = SlotMap::default();
        Self { slots, epoch: 0, is_imaging: false, images: Vec::new(), unvisited: None }
    }
}

impl<K: Key, V: Imaged> Table<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn contains_key(&self, key: K) -> bool {
        self.slots.contains_key(key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = K> {
        self.slots.keys()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.values().map(|slot| &slot.value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.slots.iter().map(|(key, slot)| (key, &slot.value))
    }

    #[inline]
    pub(crate) fn get(&self, key: K) -> Option<&V> {
        self.slots.get(key).map(|slot| &slot.value)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        if self.is_imaging {
            self.take_image(key);
        }
        self.get_volatile(key)
    }

    /// For a change to nothing that an image holds
    #[inline]
    pub(crate) fn get_volatile(&mut self, key: K) -> Option<&mut V> {
        self.slots.get_mut(key).map(|slot| &mut slot.value)
    }

    pub(crate) fn insert(&mut self, value: V) -> K {
        self.slots.insert(Slot { value, epoch: self.epoch })
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        self.get_mut(key)?;
        self.slots.remove(key).map(|slot| slot.value)
    }

    pub(crate) fn begin_snapshot(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        (self.is_imaging, self.images, self.unvisited) = (true, Vec::new(), None);
    }

    /// Takes the images that are still missing, for as long as `work_left` lasts
    pub(crate) fn poll_snapshot(&mut self, work_left: &mut usize) -> Poll<()> {
        /// Copying a message's entry is this much quicker than enqueueing one
        const COPIES_PER_WORK: usize = 4;
        if !self.is_imaging {
            return Poll::Ready(());
        }
        let mut unvisited = self.unvisited.take().unwrap_or_else(|| self.keys().collect());
        while let Some(key) = unvisited.pop_if(|_| *work_left > 0) {
            let copied_count = self.get(key).map_or(0, V::image_len);
            *work_left = work_left.saturating_sub(1 + copied_count / COPIES_PER_WORK);
            self.take_image(key);
        }
        self.is_imaging = !unvisited.is_empty();
        self.unvisited = self.is_imaging.then_some(unvisited);
        if self.is_imaging { Poll::Pending } else { Poll::Ready(()) }
    }

    /// The images, once [`Self::poll_snapshot`] is ready
    pub(crate) fn take_images(&mut self) -> Vec<(K, V::Image)> {
        mem::take(&mut self.images)
    }

    #[cold]
    fn take_image(&mut self, key: K) {
        if let Some(slot) = self.slots.get_mut(key).filter(|slot| slot.epoch != self.epoch) {
            slot.epoch = self.epoch;
            self.images.extend(slot.value.image().map(|image| (key, image)));
        }
    }
}

impl<K: Key, V: Imaged> Index<K> for Table<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        &self.slots[key].value
    }
}

impl<K: Key, V: Imaged> IndexMut<K> for Table<K, V> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut V {
        self.get_mut(key).expect("the key is that of a value in the table")
    }
}
