//! Tries the backends in their order.

use std::fmt;
use std::sync::Arc;

use arneb_auth::{Answer, Authority, Basis, Claim, Pass, Question, Ruling};
use arneb_rabbitmq_files::logins::{Backend, Settings, Step};

use crate::http::Service;
use crate::ldap::Directory;
use crate::oauth2::Verifier;
use crate::{SetupError, SignIn};

/// The steps of `auth_backends`
pub struct Chain {
    steps: Vec<Step>,
    oauth2: Option<Verifier>,
    http: Option<Service>,
    ldap: Option<Directory>,
}

impl Chain {
    /// `None` if there are only the internal users. This reads files, and asks no backend yet
    pub fn new(
        Settings { steps, oauth2, http, ldap }: &Settings,
    ) -> Result<Option<Self>, SetupError> {
        if oauth2.is_none() && http.is_none() && ldap.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            steps: steps.clone(),
            oauth2: oauth2.as_ref().map(Verifier::new).transpose()?,
            http: http.as_ref().map(Service::new).transpose()?,
            ldap: ldap.as_ref().map(Directory::new).transpose()?,
        }))
    }

    /// Set if the console is to offer signing in at the issuer
    pub fn sign_in(&self) -> Option<Arc<SignIn>> {
        self.oauth2.as_ref()?.sign_in.clone()
    }

    async fn rule(&self, claim: Claim) -> Ruling {
        let is_internal =
            |step: &Step| (step.authn, step.authz) == (Backend::Internal, Backend::Internal);
        let has_internal = self.steps.iter().any(is_internal);
        for step in &self.steps {
            // An internal user does not wait to find out whether a backend still hangs.
            if has_internal && claim.is_internal_login && self.is_hanging(step.authn) {
                continue;
            }
            if let Some(ruling) = self.try_step(*step, &claim).await {
                return ruling;
            }
        }
        // The leader may know a user whom this node has yet to hear of.
        if has_internal { Ruling::Internal } else { Ruling::Refused }
    }

    async fn try_step(&self, Step { authn, authz }: Step, claim: &Claim) -> Option<Ruling> {
        let password = claim.password.as_deref().map(str::from_utf8).transpose();
        let pass = match authn {
            Backend::Internal if claim.is_internal_login => None,
            _ => Some(self.pass(authn, &claim.name, password.ok()?).await?),
        };
        Some(match (pass, authz) {
            (None, Backend::Internal) => Ruling::Internal,
            (Some(pass), Backend::Internal) => Ruling::Vouched(pass.user),
            (Some(pass), _) if authz == authn => Ruling::Admitted(pass.into()),
            (pass, _) => {
                let name = pass.as_ref().map_or(&*claim.name, |pass| &pass.user);
                Ruling::Admitted(self.pass(authz, name, None).await?.into())
            }
        })
    }

    /// With no password, the name is known to be the client's
    async fn pass(&self, backend: Backend, name: &str, password: Option<&str>) -> Option<Pass> {
        match backend {
            Backend::Internal => None,
            Backend::Oauth2 => self.oauth2.as_ref()?.verify(password?).await,
            Backend::Http => self.http.as_ref()?.log_in(name, password).await,
            Backend::Ldap => self.ldap.as_ref()?.log_in(name, password).await,
        }
    }

    fn is_hanging(&self, backend: Backend) -> bool {
        match backend {
            Backend::Http => self.http.as_ref().is_some_and(|it| it.guard.is_hanging()),
            Backend::Ldap => self.ldap.as_ref().is_some_and(|it| it.guard.is_hanging()),
            Backend::Internal | Backend::Oauth2 => false,
        }
    }

    async fn answer(&self, pass: &Pass, question: &Question) -> bool {
        match (&pass.basis, &self.http, &self.ldap) {
            (Basis::Http, Some(service), _) => service.ask(pass, question).await,
            (Basis::Ldap { .. }, _, Some(directory)) => directory.ask(pass, question).await,
            _ => false,
        }
    }
}

/// Each runs in a task of its own, so that it goes on whatever its client's task is busy with
impl Authority for Chain {
    fn log_in(self: Arc<Self>, claim: Claim) -> Answer<Ruling> {
        let task = tokio::spawn(async move { self.rule(claim).await });
        Box::pin(async { task.await.unwrap_or(Ruling::Refused) })
    }

    fn ask(self: Arc<Self>, pass: Arc<Pass>, question: Question) -> Answer<bool> {
        let task = tokio::spawn(async move { self.answer(&pass, &question).await });
        Box::pin(async { task.await.unwrap_or(false) })
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Chain").field(&self.steps).finish_non_exhaustive()
    }
}
