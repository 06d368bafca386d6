//! Conditions on a message, in SQL's logic of three values.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::time::SystemTime;

use arneb_amqp10::{Sections, Value};

const PROPERTY_NAMES: [&str; 13] = [
    "message_id",
    "user_id",
    "to",
    "subject",
    "reply_to",
    "correlation_id",
    "content_type",
    "content_encoding",
    "absolute_expiry_time",
    "creation_time",
    "group_id",
    "group_sequence",
    "reply_to_group_id",
];
/// Of a message whose header gives none
const DEFAULT_PRIORITY: i128 = 4;

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Operand<'static>),
    Part(Part),
    /// `UTC()`
    Now,
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Compare(Comparison, Box<[Self; 2]>),
    /// With one of `+ - * / %`
    Arithmetic(char, Box<[Self; 2]>),
    IsNull(Box<Self>),
    In(Box<Self>, Vec<Self>),
    Like(Box<Self>, Pattern),
}

/// Something that a message may have
#[derive(Debug)]
pub(super) enum Part {
    Priority,
    /// By its place among the properties
    Property(usize),
    Application(Box<str>),
    Annotation(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand<'a> {
    /// Also what a missing part is, and what comes of operands that do not go together
    Null,
    Bool(bool),
    /// A timestamp too
    Integer(i128),
    Float(f64),
    Text(Cow<'a, str>),
    /// A uuid too
    Binary(Cow<'a, [u8]>),
}

impl Part {
    pub(super) fn property(name: &str) -> Option<Self> {
        PROPERTY_NAMES.iter().position(|it| *it == name).map(Self::Property)
    }

    fn of<'a>(&self, message: &Sections<'a>) -> Operand<'a> {
        Operand::of(match self {
            Self::Priority => {
                return Operand::Integer(
                    message
                        .header
                        .iter()
                        .nth(1)
                        .and_then(Value::as_integer)
                        .unwrap_or(DEFAULT_PRIORITY),
                );
            }
            Self::Property(at) => message.properties.iter().nth(*at).unwrap_or_default(),
            Self::Application(name) => message.application_properties.get(&**name),
            Self::Annotation(name) => message.annotations.get(&**name),
        })
    }
}

impl<'a> Operand<'a> {
    pub(super) fn of(value: Value<'a>) -> Self {
        match value {
            Value::Bool(flag) => Self::Bool(flag),
            Value::Float(number) => Self::Float(number.into()),
            Value::Double(number) => Self::Float(number),
            Value::Timestamp(ms) => Self::Integer(ms.into()),
            Value::String(_) | Value::Symbol(_) => {
                value.as_str().map_or(Self::Null, |it| Self::Text(it.into()))
            }
            Value::Char(code) => {
                char::from_u32(code).map_or(Self::Null, |it| Self::Text(it.to_string().into()))
            }
            Value::Binary(bytes) => Self::Binary(bytes.into()),
            Value::Uuid(bytes) => Self::Binary(bytes[..].into()),
            other => other.as_integer().map_or(Self::Null, Self::Integer),
        }
    }

    pub(super) fn into_owned(self) -> Operand<'static> {
        match self {
            Self::Null => Operand::Null,
            Self::Bool(flag) => Operand::Bool(flag),
            Self::Integer(number) => Operand::Integer(number),
            Self::Float(number) => Operand::Float(number),
            Self::Text(text) => Operand::Text(text.into_owned().into()),
            Self::Binary(bytes) => Operand::Binary(bytes.into_owned().into()),
        }
    }

    fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (Self::Binary(a), Self::Binary(b)) => Some(a.cmp(b)),
            _ => self.as_float()?.partial_cmp(&other.as_float()?),
        }
    }

    fn calculate(&self, operator: char, other: &Self) -> Option<Self> {
        Some(match (operator, self, other) {
            ('+', Self::Text(a), Self::Text(b)) => Self::Text(format!("{a}{b}").into()),
            ('+', &Self::Integer(a), &Self::Integer(b)) => Self::Integer(a.checked_add(b)?),
            ('-', &Self::Integer(a), &Self::Integer(b)) => Self::Integer(a.checked_sub(b)?),
            ('*', &Self::Integer(a), &Self::Integer(b)) => Self::Integer(a.checked_mul(b)?),
            ('%', &Self::Integer(a), &Self::Integer(b)) => Self::Integer(a.checked_rem(b)?),
            ('+', ..) => Self::Float(self.as_float()? + other.as_float()?),
            ('-', ..) => Self::Float(self.as_float()? - other.as_float()?),
            ('*', ..) => Self::Float(self.as_float()? * other.as_float()?),
            ('/', ..) => Self::Float(self.as_float()? / other.as_float().filter(|&it| it != 0.0)?),
            _ => return None,
        })
    }
}

impl Expression {
    pub(super) fn holds_for(&self, message: &Sections<'_>) -> bool {
        self.truth(message) == Some(true)
    }

    /// `None` if it is unknown
    fn truth(&self, message: &Sections<'_>) -> Option<bool> {
        let either = |[a, b]: &[Self; 2], decisive| match a.truth(message) {
            first if first == Some(decisive) => first,
            first => b.truth(message).filter(|&second| second == decisive || first.is_some()),
        };
        match self {
            Self::Not(inner) => inner.truth(message).map(|it| !it),
            Self::And(sides) => either(sides, false),
            Self::Or(sides) => either(sides, true),
            Self::IsNull(inner) => Some(inner.value(message) == Operand::Null),
            Self::Compare(comparison, sides) => {
                let order = sides[0].value(message).compare(&sides[1].value(message))?;
                Some(match comparison {
                    Comparison::Equal => order.is_eq(),
                    Comparison::NotEqual => order.is_ne(),
                    Comparison::Less => order.is_lt(),
                    Comparison::LessOrEqual => order.is_le(),
                    Comparison::Greater => order.is_gt(),
                    Comparison::GreaterOrEqual => order.is_ge(),
                })
            }
            Self::In(inner, choices) => {
                let value = Some(inner.value(message)).filter(|it| *it != Operand::Null)?;
                Some(
                    choices
                        .iter()
                        .any(|it| value.compare(&it.value(message)) == Some(Ordering::Equal)),
                )
            }
            Self::Like(inner, pattern) => match inner.value(message) {
                Operand::Text(text) => Some(pattern.matches(&text)),
                _ => None,
            },
            Self::Literal(_) | Self::Part(_) | Self::Now | Self::Arithmetic(..) => {
                if let Operand::Bool(flag) = self.value(message) {
                    Some(flag)
                } else {
                    None
                }
            }
        }
    }

    fn value<'a>(&'a self, message: &Sections<'a>) -> Operand<'a> {
        match self {
            Self::Literal(Operand::Text(text)) => Operand::Text(Cow::Borrowed(text)),
            Self::Literal(operand) => operand.clone(),
            Self::Part(part) => part.of(message),
            Self::Now => Operand::Integer(
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().cast_signed(),
            ),
            Self::Arithmetic(operator, sides) => sides[0]
                .value(message)
                .calculate(*operator, &sides[1].value(message))
                .unwrap_or(Operand::Null),
            _ => self.truth(message).map_or(Operand::Null, Operand::Bool),
        }
    }
}

/// What `LIKE` takes
#[derive(Debug)]
pub(super) struct Pattern(Vec<Wanted>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wanted {
    Exactly(char),
    AnyOne,
    AnyMany,
}

impl Pattern {
    pub(super) fn prefix(text: &str) -> Self {
        Self(text.chars().map(Wanted::Exactly).chain([Wanted::AnyMany]).collect())
    }

    pub(super) fn suffix(text: &str) -> Self {
        Self([Wanted::AnyMany].into_iter().chain(text.chars().map(Wanted::Exactly)).collect())
    }

    /// `None` if it ends in the escape
    pub(super) fn parse(text: &str, escape: Option<char>) -> Option<Self> {
        let (mut chars, mut all) = (text.chars(), Vec::new());
        while let Some(char) = chars.next() {
            all.push(match char {
                _ if Some(char) == escape => Wanted::Exactly(chars.next()?),
                '_' => Wanted::AnyOne,
                '%' => Wanted::AnyMany,
                _ => Wanted::Exactly(char),
            });
        }
        Some(Self(all))
    }

    /// It goes back only to the last `%`, so the time is at most the two lengths' product
    fn matches(&self, text: &str) -> bool {
        let (mut wanted, mut chars, mut retry) = (&self.0[..], text.chars(), None);
        loop {
            let before = chars.clone();
            match (wanted.split_first(), chars.next()) {
                (None, None) => return true,
                (Some((Wanted::AnyMany, rest)), _) => {
                    (wanted, chars, retry) = (rest, before.clone(), Some((rest, before)))
                }
                (Some((&one, rest)), Some(char))
                    if one == Wanted::AnyOne || one == Wanted::Exactly(char) =>
                {
                    wanted = rest
                }
                _ => {
                    let Some((rest, from)) = &mut retry else { return false };
                    if from.next().is_none() {
                        return false;
                    }
                    (wanted, chars) = (rest, from.clone());
                }
            }
        }
    }
}
