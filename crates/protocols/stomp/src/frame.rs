//! The wire format: a command, lines of headers, an empty line, a body and a NUL.

use std::borrow::Cow;

use memchr::memchr;
use smallvec::SmallVec;

/// The most that a frame's command and headers may take
pub const HEAD_BYTES_MAX: usize = 64 << 10;
/// The most headers in a frame
pub const HEADER_COUNT_MAX: usize = 256;

/// Why some bytes are no frame
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum FrameError {
    #[error("a frame's headers take more than {HEAD_BYTES_MAX} bytes")]
    HeadTooLarge,
    #[error("a frame has more than {HEADER_COUNT_MAX} headers")]
    TooManyHeaders,
    #[error("a frame's body is larger than the limit of {0} bytes")]
    BodyTooLarge(usize),
    #[error("a header has no colon")]
    NoColon,
    #[error("a header has a backslash that is not followed by r, n, c or another backslash")]
    BadEscape,
    #[error("content-length is no number")]
    BadLength,
    #[error("a body is longer than its content-length")]
    NoNul,
}

type Header<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>);

/// One frame, which borrows from its input
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Such as `SEND`
    pub command: &'a [u8],
    /// Of those with one name, only the first
    headers: SmallVec<[Header<'a>; 6]>,
    /// What follows the headers
    pub body: &'a [u8],
}

/// Cuts frames off a stream of bytes
#[derive(Debug)]
pub struct Decoder {
    /// Whether backslashes escape, as they do from version 1.1 on. They never do in a `CONNECT`
    pub has_escapes: bool,
    /// The largest body
    pub body_bytes_max: usize,
    /// How much of an unfinished body has been searched for its end
    searched_len: usize,
}

/// What the start of some input is
#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it is only ever returned")]
pub enum Decoded<'a> {
    /// A frame of this length
    Frame(Frame<'a>, usize),
    /// So many line ends, which are heartbeats
    Blank(usize),
    /// Part of a frame that has at least this length
    Partial(usize),
}

impl Decoder {
    /// For a stream on which nothing has been agreed yet
    pub fn new(body_bytes_max: usize) -> Self {
        Self { has_escapes: true, body_bytes_max, searched_len: 0 }
    }

    /// After a `Partial`, the next input must begin with the same bytes
    #[inline]
    pub fn decode<'a>(&mut self, input: &'a [u8]) -> Result<Decoded<'a>, FrameError> {
        let blank_len = input.iter().take_while(|byte| b"\r\n\0".contains(byte)).count();
        if blank_len > 0 {
            return Ok(Decoded::Blank(blank_len));
        }
        let mut frame = Frame::default();
        let Some(head_len) =
            self.decode_head(&input[..input.len().min(HEAD_BYTES_MAX)], &mut frame)?
        else {
            let is_short = input.len() < HEAD_BYTES_MAX;
            return is_short.then_some(Decoded::Partial(0)).ok_or(FrameError::HeadTooLarge);
        };
        let rest = &input[head_len..];
        let body_len = match frame.header("content-length") {
            Some(text) => parse(text).ok_or(FrameError::BadLength)?,
            None => {
                let start = self.searched_len.min(rest.len());
                memchr(0, &rest[start..]).map_or(rest.len(), |at| start + at)
            }
        };
        match rest.get(body_len) {
            _ if body_len > self.body_bytes_max => {
                Err(FrameError::BodyTooLarge(self.body_bytes_max))
            }
            None => {
                self.searched_len = rest.len();
                Ok(Decoded::Partial(head_len + body_len + 1))
            }
            Some(0) => {
                (self.searched_len, frame.body) = (0, &rest[..body_len]);
                Ok(Decoded::Frame(frame, head_len + body_len + 1))
            }
            Some(_) => Err(FrameError::NoNul),
        }
    }

    /// Returns the length of the head, if that is whole
    #[inline]
    fn decode_head<'a>(
        &self,
        input: &'a [u8],
        frame: &mut Frame<'a>,
    ) -> Result<Option<usize>, FrameError> {
        let mut rest = input;
        let Some(command) = take_line(&mut rest) else { return Ok(None) };
        frame.command = command;
        let has_escapes =
            self.has_escapes && !matches!(command, b"CONNECT" | b"STOMP" | b"CONNECTED");
        let read = |text| if has_escapes { unescape(text) } else { Ok(Cow::Borrowed(text)) };
        for _ in 0..=HEADER_COUNT_MAX {
            let Some(line) = take_line(&mut rest) else { return Ok(None) };
            if line.is_empty() {
                return Ok(Some(input.len() - rest.len()));
            }
            let colon = line.iter().position(|&byte| byte == b':').ok_or(FrameError::NoColon)?;
            let (name, value) = (read(&line[..colon])?, read(&line[colon + 1..])?);
            if frame.headers.iter().all(|(known, _)| *known != name) {
                frame.headers.push((name, value));
            }
        }
        Err(FrameError::TooManyHeaders)
    }
}

#[inline]
fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, after) = rest.split_at(memchr(b'\n', rest)?);
    *rest = &after[1..];
    Some(line.strip_suffix(b"\r").unwrap_or(line))
}

#[inline]
fn unescape(text: &[u8]) -> Result<Cow<'_, [u8]>, FrameError> {
    if !text.contains(&b'\\') {
        return Ok(text.into());
    }
    let mut bytes = text.iter();
    let next = || {
        Some(match (bytes.next()?, bytes.as_slice().first()) {
            (b'\\', escaped) => {
                bytes.next();
                let at = escaped.and_then(|it| b"rnc\\".iter().position(|letter| letter == it));
                at.map(|at| b"\r\n:\\"[at]).ok_or(FrameError::BadEscape)
            }
            (&byte, _) => Ok(byte),
        })
    };
    std::iter::from_fn(next).collect::<Result<Vec<u8>, _>>().map(Cow::Owned)
}

/// The number in a header's value
pub fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

impl Frame<'_> {
    /// The value of a header
    #[inline]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().find(|(known, _)| *known == name.as_bytes()).map(|(_, value)| value)
    }

    /// Names and values, in the order in which they came
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// Writes the command and the headers of a frame
pub struct Head<'a> {
    out: &'a mut Vec<u8>,
    has_escapes: bool,
}

impl<'a> Head<'a> {
    /// Without `has_escapes`, only a line end is escaped, which would otherwise begin another header
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, command: &str, has_escapes: bool) -> Self {
        out.extend_from_slice(command.as_bytes());
        Self { out, has_escapes }
    }

    /// Adds a header
    #[inline]
    pub fn header(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.out.push(b'\n');
        self.escape(name.as_ref(), true);
        self.out.push(b':');
        self.more(value)
    }

    /// Adds a header whose value is a number
    #[inline]
    pub fn number(&mut self, name: impl AsRef<[u8]>, number: impl itoa::Integer) -> &mut Self {
        self.header(name, itoa::Buffer::new().format(number))
    }

    /// Goes on with the last header's value
    #[inline]
    pub fn more(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        self.escape(value.as_ref(), self.has_escapes);
        self
    }

    #[inline]
    fn escape(&mut self, text: &[u8], escapes_all: bool) {
        let is_special = |byte: &u8| matches!(byte, b'\r' | b'\n' | b':' | b'\\' | 0);
        if !text.iter().fold(false, |found, byte| found | is_special(byte)) {
            return self.out.extend_from_slice(text);
        }
        for &byte in text {
            match byte {
                b'\r' => self.out.extend(b"\\r"),
                b'\n' => self.out.extend(b"\\n"),
                b':' if escapes_all => self.out.extend(b"\\c"),
                b'\\' if escapes_all => self.out.extend(b"\\\\"),
                // It has no escape, and many clients would take it for the frame's end.
                0 => self.out.extend("\u{fffd}".as_bytes()),
                _ => self.out.push(byte),
            }
        }
    }

    /// Ends the headers. The body and a NUL are to follow
    #[inline]
    pub fn end(&mut self) {
        self.out.extend_from_slice(b"\n\n");
    }
}
