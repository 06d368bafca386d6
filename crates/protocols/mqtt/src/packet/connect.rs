//! `CONNECT`.

use arneb_amqp::Reader;

use super::{Fault, Properties, Publish, Reason, Version, read_text};

/// `CONNECT`. It has no `Debug`, which would show the password
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub struct Connect<'a> {
    pub clean_start: bool,
    pub keep_alive_seconds: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Will<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

/// A will is a `PUBLISH` that has yet to happen
pub type Will<'a> = Publish<'a>;

impl Version {
    /// The version that the body of a `CONNECT` begins with
    pub fn of_connect(body: &[u8]) -> Result<Self, Fault> {
        read_version(&mut Reader::new(body))
    }
}

fn read_version(reader: &mut Reader<'_>) -> Result<Version, Fault> {
    match (reader.medium("the protocol's name")?, reader.u8("the protocol's level")?) {
        (b"MQIsdp", 3) => Ok(Version::V31),
        (b"MQTT", 4) => Ok(Version::V311),
        (b"MQTT", 5) => Ok(Version::V5),
        (b"MQTT" | b"MQIsdp", level) => {
            Err(Reason::UnsupportedVersion
                .because(format_args!("there is no protocol level {level}")))
        }
        _ => Err(Reason::MalformedPacket.because("the protocol is not MQTT")),
    }
}

impl<'a> Connect<'a> {
    /// Takes a [`Packet`](super::Packet)'s body
    pub fn decode(body: &'a [u8]) -> Result<Self, Fault> {
        let reader = &mut Reader::new(body);
        let (version, flags) = (read_version(reader)?, reader.u8("the flags")?);
        let [is_reserved, clean_start, has_will, _, _, retain, has_password, has_user] =
            std::array::from_fn(|bit| flags >> bit & 1 == 1);
        let qos = flags >> 3 & 3;
        if is_reserved || qos == 3 || !has_will && (qos > 0 || retain) {
            return Err(
                Reason::MalformedPacket.because("CONNECT has flags that do not go together")
            );
        }
        let keep_alive_seconds = reader.u16("the keep alive")?;
        let properties = Properties::decode(reader, version, Properties::OF_CONNECT)?;
        let client_id = read_text(reader, "the client id")?;
        let mut read_will = || -> Result<_, Fault> {
            let properties = Properties::decode(reader, version, Properties::OF_WILL)?;
            let (topic, payload) =
                (read_text(reader, "the will's topic")?, reader.medium("the will")?);
            Ok(Will { qos, retain, topic, properties, payload, ..Will::default() })
        };
        let will = has_will.then(&mut read_will).transpose()?;
        let user = has_user.then(|| read_text(reader, "the user name")).transpose()?;
        let password = has_password.then(|| reader.medium("the password")).transpose()?;
        reader.clone().finish()?;
        Ok(Self { clean_start, keep_alive_seconds, properties, client_id, will, user, password })
    }
}
