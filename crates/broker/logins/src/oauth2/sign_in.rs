//! Signing in to the console at the issuer: the authorization code flow, with PKCE.
//!
//! The broker keeps nothing between the two steps. The browser keeps the [`Ticket`].

use std::sync::Arc;

use arneb_rabbitmq_files::logins::ConsoleClient;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::issuer::Issuer;
use crate::Outage;

/// The console, as a client of the issuer
pub struct SignIn {
    pub(super) client: ConsoleClient,
    pub(super) issuer: Arc<Issuer>,
}

/// What a browser needs to sign in once
#[derive(Serialize)]
pub struct Ticket {
    /// Where it is to go
    pub url: String,
    /// What the issuer must send it back with
    pub state: String,
    /// For [`SignIn::finish`]
    pub verifier: String,
}

fn random_text() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl SignIn {
    /// The issuer checks `redirect_uri` against those that it knows for this client
    pub async fn begin(&self, redirect_uri: &str) -> Result<Ticket, Outage> {
        let mut url = self.issuer.guard.run(self.issuer.endpoint("authorization_endpoint")).await?;
        let (state, verifier) = (random_text(), random_text());
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client.id),
            ("redirect_uri", redirect_uri),
            ("scope", &self.client.scopes),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(Ticket { url: url.into(), state, verifier })
    }

    /// Returns the token for a code, which has yet to be verified; `None` if the issuer refuses the code
    pub async fn finish(
        &self,
        code: &str,
        verifier: &str,
        redirect_uri: &str,
    ) -> Result<Option<String>, Outage> {
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("client_id", &self.client.id),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect_uri),
        ];
        fields.extend(self.client.secret.as_deref().map(|secret| ("client_secret", secret)));
        let exchanging = async {
            let answer =
                self.issuer.web.post(&self.issuer.endpoint("token_endpoint").await?, &fields).await;
            let answer = answer.ok().and_then(|body| serde_json::from_slice::<Value>(&body).ok());
            Ok(answer.and_then(|answer| Some(answer["access_token"].as_str()?.into())))
        };
        self.issuer.guard.run(exchanging).await
    }
}
