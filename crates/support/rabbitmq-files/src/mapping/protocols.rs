//! The plugins for STOMP, MQTT and the stream protocol.

use super::{Mapper, Result, as_is};
use crate::Plugin;
use crate::conf::Entry;

/// With the first word of its keys, which is also its listener's setting, and its usual port
const PLUGINS: [(Plugin, &str, u16); 5] = [
    (Plugin::Stomp, "stomp", 61613),
    (Plugin::Mqtt, "mqtt", 1883),
    (Plugin::Stream, "stream", 5552),
    (Plugin::WebStomp, "web_stomp", 15674),
    (Plugin::WebMqtt, "web_mqtt", 15675),
];

impl Mapper<'_> {
    /// Returns a key that asks for a listener with TLS, which then needs `ssl_options`
    pub(super) fn protocol_listeners(&mut self) -> Result<Option<Entry>> {
        let mut secure = None;
        for (plugin, name, port) in PLUGINS {
            if !self.runs(plugin) {
                self.pass_over_plugin(name);
            } else if name.starts_with("web_") {
                secure = secure.or(self.web_listeners(name, port)?);
            } else {
                secure = secure.or(self.socket_listeners(name, port)?);
            }
        }
        self.protocol_settings().map(|()| secure)
    }

    fn pass_over_plugin(&mut self, name: &str) {
        // The other keys under `stream` are for the queues of that type.
        for (_, entry) in
            self.conf.take_under(if name == "stream" { "stream.listeners" } else { name })
        {
            self.pass_over(&entry, "its plugin is not enabled");
        }
    }

    fn socket_listeners(&mut self, name: &str, port: u16) -> Result<Option<Entry>> {
        match self.socket_addresses(&format!("{name}.listeners.tcp"))? {
            Some((source, addresses)) => self.give_addresses(name, Some(&source), addresses),
            None if self.node.is_some() => {
                self.give_addresses(name, None, super::listeners::everywhere(port))
            }
            None => {}
        }
        let secure =
            self.socket_addresses(&format!("{name}.listeners.ssl"))?.filter(|it| !it.1.is_empty());
        Ok(secure.map(|(source, addresses)| {
            self.give_addresses(&format!("{name}_tls"), Some(&source), addresses);
            source
        }))
    }

    fn web_listeners(&mut self, name: &str, port: u16) -> Result<Option<Entry>> {
        self.map(&format!("{name}.ws_path"), &format!("{name}_path"), as_is)?;
        let is_off = self
            .conf
            .take(&format!("{name}.tcp.listener"))
            .map(|it| it.one_of(&["none"]))
            .transpose()?
            .is_some();
        let plain = Vec::from_iter(self.http(&format!("{name}.tcp"), port)?.filter(|_| !is_off));
        let secure =
            self.http(&format!("{name}.ssl"), if name == "web_mqtt" { 15676 } else { 15673 })?;
        for file in ["certfile", "keyfile", "cacertfile"] {
            let common = self.conf.first_under(&format!("ssl_options.{file}"));
            match self.conf.take(&format!("{name}.ssl.{file}")) {
                Some(own) if common.is_none_or(|common| common.value != own.value) => {
                    return Err(own.error(format!("Arneb has one certificate for all clients, so ssl_options.{file} must be the same")));
                }
                _ => {}
            }
        }
        let source = secure.as_ref().and_then(|it| it.source.clone());
        self.give_http(
            [name, &format!("{name}_tls")],
            true,
            plain,
            secure,
            (!is_off).then_some(port),
        );
        Ok(source)
    }

    fn protocol_settings(&mut self) -> Result {
        self.map("mqtt.exchange", "mqtt_exchange", as_is)?;
        self.map("mqtt.vhost", "mqtt_vhost", as_is)?;
        self.map("mqtt.prefetch", "mqtt_prefetch", Entry::integer)?;
        self.map("mqtt.allow_anonymous", "mqtt_needs_login", |it| {
            it.boolean().map(|allows| !allows)
        })?;
        let seconds = |entry: &Entry| {
            Ok(entry.limit()?.map_or("none".into(), |seconds| format!("{seconds}s")))
        };
        self.map("mqtt.max_session_expiry_interval_seconds", "mqtt_session_expiry_max", seconds)?;
        self.map("web_stomp.ws_frame", "web_stomp_binary", |it| {
            it.one_of(&["text", "binary"]).map(|it| it == "binary")
        })?;
        for name in ["host", "port", "tls_host", "tls_port"] {
            self.map(
                &format!("stream.advertised_{name}"),
                &format!("stream_advertised_{name}"),
                as_is,
            )?;
        }
        // Arneb's one setting is for the listeners of every protocol.
        let is_proxied =
            self.conf.first_under("proxy_protocol").as_ref().map_or(Ok(false), Entry::boolean)?;
        for (plugin, name, _) in PLUGINS.into_iter().filter(|it| it.0 != Plugin::Stream) {
            let own = self.conf.take(&format!("{name}.proxy_protocol"));
            let agrees = own.as_ref().map_or(Ok(false), Entry::boolean)? == is_proxied;
            let source = own.or_else(|| {
                self.conf.first_under("proxy_protocol").filter(|_| self.node.is_some())
            });
            if let Some(source) = source.filter(|_| !agrees && self.runs(plugin)) {
                return Err(source.error(format!("Arneb takes the PROXY protocol on all listeners for clients or on none, so proxy_protocol and {name}.proxy_protocol must agree")));
            }
        }
        Ok(())
    }
}
