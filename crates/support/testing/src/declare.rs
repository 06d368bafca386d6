use arneb_amqp::{Method, Table};

/// The flags and arguments of a declaration. By default there are none
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the fields are those of a declare")]
pub struct Declare<'a> {
    pub passive: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub no_wait: bool,
    pub arguments: Table<'a>,
}

impl<'a> Declare<'a> {
    /// Durable, with these arguments
    pub fn durable(arguments: Table<'a>) -> Self {
        Self { durable: true, arguments, ..Self::default() }
    }

    /// The request for a queue
    pub fn queue(self, queue: &'a str) -> Method<'a> {
        let Self { passive, durable, exclusive, auto_delete, no_wait, arguments } = self;
        Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments }
    }

    /// The request for an exchange, which cannot be exclusive
    pub fn exchange(self, exchange: &'a str, kind: &'a str) -> Method<'a> {
        let Self { passive, durable, exclusive, auto_delete, no_wait, arguments } = self;
        assert!(!exclusive);
        Method::ExchangeDeclare {
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal: false,
            no_wait,
            arguments,
        }
    }
}
