//! The codes of the described types, and the symbols that may stand for them.
#![expect(missing_docs, reason = "the names are the specification's")]

macro_rules! descriptors {
    ($($name:ident $code:literal $symbol:literal,)*) => {
        $(pub const $name: u64 = $code;)*

        pub(crate) fn code_of(symbol: &[u8]) -> Option<u64> {
            match symbol.strip_prefix(b"amqp:")? {
                $($symbol => Some($code),)*
                _ => None,
            }
        }
    };
}

descriptors! {
    OPEN 0x10 b"open:list",
    BEGIN 0x11 b"begin:list",
    ATTACH 0x12 b"attach:list",
    FLOW 0x13 b"flow:list",
    TRANSFER 0x14 b"transfer:list",
    DISPOSITION 0x15 b"disposition:list",
    DETACH 0x16 b"detach:list",
    END 0x17 b"end:list",
    CLOSE 0x18 b"close:list",
    ERROR 0x1d b"error:list",
    RECEIVED 0x23 b"received:list",
    ACCEPTED 0x24 b"accepted:list",
    REJECTED 0x25 b"rejected:list",
    RELEASED 0x26 b"released:list",
    MODIFIED 0x27 b"modified:list",
    SOURCE 0x28 b"source:list",
    TARGET 0x29 b"target:list",
    COORDINATOR 0x30 b"coordinator:list",
    SASL_MECHANISMS 0x40 b"sasl-mechanisms:list",
    SASL_INIT 0x41 b"sasl-init:list",
    SASL_OUTCOME 0x44 b"sasl-outcome:list",
    HEADER 0x70 b"header:list",
    DELIVERY_ANNOTATIONS 0x71 b"delivery-annotations:map",
    MESSAGE_ANNOTATIONS 0x72 b"message-annotations:map",
    PROPERTIES 0x73 b"properties:list",
    APPLICATION_PROPERTIES 0x74 b"application-properties:map",
    DATA 0x75 b"data:binary",
    AMQP_SEQUENCE 0x76 b"amqp-sequence:list",
    AMQP_VALUE 0x77 b"amqp-value:*",
    FOOTER 0x78 b"footer:map",
    SQL_FILTER 0x120 b"sql-filter",
    PROPERTIES_FILTER 0x173 b"properties-filter",
    APPLICATION_PROPERTIES_FILTER 0x174 b"application-properties-filter",
}
