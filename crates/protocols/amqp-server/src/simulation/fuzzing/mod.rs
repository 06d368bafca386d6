//! Lets a fuzzer drive the simulation. Each function takes any bytes, and panics on a fault.

mod clients;
mod damage;

pub use clients::play_clients;
pub use damage::recover_from_damage;

/// Bytes read as a series of choices; past their end, each is the first that is on offer
struct Choices<'a>(&'a [u8]);

impl<'a> Choices<'a> {
    fn are_left(&self) -> bool {
        !self.0.is_empty()
    }

    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn number(&mut self) -> usize {
        u16::from_le_bytes([self.byte(), self.byte()]).into()
    }

    fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// For a flag that mostly has a request refused
    fn rare_flag(&mut self) -> bool {
        self.byte() % 8 == 1
    }

    fn one_of<T: Copy>(&mut self, offer: &[T]) -> T {
        offer[usize::from(self.byte()) % offer.len()]
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    #[test]
    fn random_requests_break_nothing() {
        (0..30).for_each(|seed| play_clients(&random_bytes(seed, 2000)));
    }

    #[test]
    fn random_damage_is_refused_or_alters_no_message() {
        (0..30).for_each(|seed| recover_from_damage(&random_bytes(seed, 8)));
    }
}
