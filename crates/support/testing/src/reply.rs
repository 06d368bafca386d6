use arneb_amqp::{Method, Properties, Value};

/// A method from the broker, with its content if it has any
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// Where it came
    pub channel: u16,
    pub(crate) payload: Vec<u8>,
    pub(crate) properties: Vec<u8>,
    /// The message's body
    pub body: Vec<u8>,
}

impl Reply {
    /// The method
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.payload).expect("the broker sends well-formed methods")
    }

    /// The message's properties
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(&self.properties).expect("this reply has content")
    }

    /// One of the message's headers
    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties().headers?.get(name)
    }

    /// The body as text
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is text")
    }

    /// A delivery's tag
    pub fn tag(&self) -> u64 {
        self.delivery().0
    }

    /// A delivery's flag
    pub fn is_redelivered(&self) -> bool {
        self.delivery().1
    }

    fn delivery(&self) -> (u64, bool) {
        match self.method() {
            Method::BasicDeliver { delivery_tag, redelivered, .. }
            | Method::BasicGetOk { delivery_tag, redelivered, .. } => (delivery_tag, redelivered),
            other => panic!("{other:?} is no delivery"),
        }
    }

    pub(crate) fn is_unasked(&self) -> bool {
        use Method::{
            BasicAck, BasicCancel, BasicDeliver, BasicNack, BasicReturn, ConnectionBlocked,
            ConnectionUnblocked,
        };
        matches!(
            self.method(),
            BasicAck { .. }
                | BasicNack { .. }
                | BasicDeliver { .. }
                | BasicReturn { .. }
                | BasicCancel { .. }
                | ConnectionBlocked { .. }
                | ConnectionUnblocked
        )
    }
}
