//! Erlang's `phash2(Term, 1 bsl 32)`, for the term that RabbitMQ makes of a field table.
//!
//! That term is a list of `{Name, Type, Value}`, and an array is a list of `{Type, Value}`. Erlang
//! promises the same hash on every machine and in every release. It walks the term from left to
//! right, and mixes each part into the hash with Bob Jenkins's `lookup2` of 1996.

use arneb_amqp::{Table, Value};
use arneb_core::type_name;

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// Each kind of term is mixed in with its own multiple of [`GOLDEN_RATIO`]
#[derive(Clone, Copy)]
enum Kind {
    SmallInteger = 1,
    EndOfList = 2,
    Atom = 3,
    Tuple = 9,
    LargeNegative = 10,
    LargePositive = 11,
    Float = 12,
    Binary = 13,
}

impl Kind {
    fn salt(self) -> u32 {
        GOLDEN_RATIO.wrapping_mul(self as u32)
    }
}

/// `table` must not be empty: Erlang has a shortcut for an empty list that comes first
pub(super) fn of_table(table: Table<'_>) -> u32 {
    let mut hash = Hash(0);
    hash.table(table);
    hash.0
}

struct Hash(u32);

impl Hash {
    /// A table is at most 64 deep, which bounds the recursion
    fn table(&mut self, table: Table<'_>) {
        for (name, value) in table.iter() {
            self.words(Kind::Tuple, [3, 0]);
            self.binary(name);
            self.type_and_value(value);
        }
        self.end_of_list();
    }

    fn type_and_value(&mut self, value: Value<'_>) {
        self.atom(type_name(value));
        match value {
            Value::Bool(flag) => self.atom(if flag { "true" } else { "false" }),
            Value::Void => self.atom("undefined"),
            Value::F32(number) => self.float(number.into()),
            Value::F64(number) => self.float(number),
            Value::String(bytes) | Value::Bytes(bytes) => self.binary(bytes),
            Value::Timestamp(seconds) => self.integer(seconds.into()),
            Value::Decimal { scale, digits } => {
                self.words(Kind::Tuple, [2, 0]);
                self.integer(scale.into());
                self.integer(digits.into());
            }
            Value::Table(table) => self.table(table),
            Value::Array(array) => {
                for item in array.iter() {
                    self.words(Kind::Tuple, [2, 0]);
                    self.type_and_value(item);
                }
                self.end_of_list();
            }
            integer => self.integer(integer.as_integer().unwrap_or_default().into()),
        }
    }

    fn end_of_list(&mut self) {
        self.words(Kind::EndOfList, [2, 0]);
    }

    /// The atom table's hash, which is Weinberger's `hashpjw`
    fn atom(&mut self, name: &str) {
        let hash = name.bytes().fold(0u32, |hash, byte| {
            let hash = (hash << 4) + u32::from(byte);
            let top = hash & 0xf000_0000;
            hash ^ (top >> 24) ^ top
        });
        self.words(Kind::Atom, [hash, 0]);
    }

    fn integer(&mut self, number: i128) {
        let magnitude = number.unsigned_abs();
        if (-(1 << 27)..1 << 27).contains(&number) {
            if number < 0 {
                self.words(Kind::SmallInteger, [magnitude as u32, 0]);
            }
            self.words(Kind::SmallInteger, [number as u32, 0]);
        } else {
            let kind = if number < 0 { Kind::LargeNegative } else { Kind::LargePositive };
            self.words(kind, [magnitude as u32, (magnitude >> 32) as u32]);
        }
    }

    fn float(&mut self, number: f64) {
        let bits = if number == 0.0 { 0 } else { number.to_bits() };
        self.words(Kind::Float, [(bits >> 32) as u32, bits as u32]);
    }

    fn binary(&mut self, bytes: &[u8]) {
        self.0 = self.0.wrapping_add(Kind::Binary.salt());
        if bytes.is_empty() {
            return;
        }
        let add = |state: [u32; 3], block: &[u8; 12]| -> [u32; 3] {
            let words = block.as_chunks().0;
            std::array::from_fn(|at| state[at].wrapping_add(u32::from_le_bytes(words[at])))
        };
        let (blocks, rest) = bytes.as_chunks();
        let first = [GOLDEN_RATIO, GOLDEN_RATIO, self.0];
        let state = blocks.iter().fold(first, |state, block| mix(add(state, block)));
        // The last word's lowest byte is left for the length.
        let mut last = [0; 12];
        for (at, &byte) in rest.iter().enumerate() {
            last[at + usize::from(at >= 8)] = byte;
        }
        let [a, b, c] = add(state, &last);
        self.0 = mix([a, b, c.wrapping_add(bytes.len() as u32)])[2];
    }

    fn words(&mut self, kind: Kind, words: [u32; 2]) {
        let [a, b] = words.map(|word| word.wrapping_add(kind.salt()));
        self.0 = mix([a, b, self.0])[2];
    }
}

fn mix([mut a, mut b, mut c]: [u32; 3]) -> [u32; 3] {
    for [first, second, third] in [[13, 8, 13], [12, 16, 5], [3, 10, 15]] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    [a, b, c]
}
