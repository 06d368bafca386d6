//! A web service that answers `allow` or `deny`, as RabbitMQ's HTTP backend asks it.

use arneb_auth::{Basis, Pass, Question};
use arneb_rabbitmq_files::logins::Http;
use url::Url;

use crate::guard::Guard;
use crate::web::{Web, parse_url};
use crate::{Outage, SetupError};

pub(crate) struct Service {
    pub(crate) guard: Guard,
    web: Web,
    user_url: Url,
    vhost_url: Url,
    resource_url: Url,
    topic_url: Url,
    posts: bool,
}

impl Service {
    pub(crate) fn new(settings: &Http) -> Result<Self, SetupError> {
        let url = |kind, text| {
            parse_url(text).map_err(|it| SetupError::about(&format!("auth_http.{kind}_path"), it))
        };
        Ok(Self {
            guard: Guard::new("the HTTP backend", settings.timeout),
            web: Web::new(&settings.tls)?,
            user_url: url("user", &settings.user_path)?,
            vhost_url: url("vhost", &settings.vhost_path)?,
            resource_url: url("resource", &settings.resource_path)?,
            topic_url: url("topic", &settings.topic_path)?,
            posts: settings.posts,
        })
    }

    pub(crate) async fn log_in(&self, name: &str, password: Option<&str>) -> Option<Pass> {
        let fields = Vec::from_iter(
            [("username", name)].into_iter().chain(password.map(|it| ("password", it))),
        );
        let tags = self.request(&self.user_url, &fields).await?;
        Some(Pass { user: name.into(), tags, basis: Basis::Http })
    }

    pub(crate) async fn ask(&self, pass: &Pass, question: &Question) -> bool {
        let tags = pass.tags.join(" ");
        let text;
        let mut fields = vec![("username", &*pass.user), ("tags", &tags)];
        let url = match question {
            Question::Vhost { vhost, from } => {
                text = from.to_string();
                fields.extend([("vhost", &**vhost), ("ip", &text)]);
                &self.vhost_url
            }
            Question::Resource { vhost, kind, name, right } => {
                text = right.to_string();
                fields.extend([
                    ("vhost", &**vhost),
                    ("resource", kind),
                    ("name", name),
                    ("permission", &text),
                ]);
                &self.resource_url
            }
            Question::Topic { vhost, exchange, key, right } => {
                text = right.to_string();
                fields.extend([
                    ("vhost", &**vhost),
                    ("resource", "topic"),
                    ("name", exchange),
                    ("permission", &text),
                    ("routing_key", key),
                    ("variable_map.username", &pass.user),
                    ("variable_map.vhost", vhost),
                ]);
                &self.topic_url
            }
        };
        self.request(url, &fields).await.is_some()
    }

    /// Returns the words after `allow`
    async fn request(&self, url: &Url, fields: &[(&str, &str)]) -> Option<Vec<String>> {
        let asking = async {
            let body = if self.posts {
                self.web.post(url, fields).await
            } else {
                self.web.get(url, fields).await
            };
            let text = String::from_utf8_lossy(&body?).to_lowercase();
            let mut words = text.split_whitespace();
            match words.next() {
                Some("allow") => Ok(Some(words.map(String::from).collect())),
                Some("deny") => Ok(None),
                _ => Err(Outage("its answer is neither allow nor deny".into())),
            }
        };
        self.guard.run(asking).await.ok().flatten()
    }
}
