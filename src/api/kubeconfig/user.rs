//! A kubeconfig's user: which of its credentials are sent, and when they must be fetched again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use kube::config::{AuthInfo, AuthProviderConfig};
use rustls::sign::CertifiedKey;

use super::cluster::Cluster;
use super::field::{Field, Setting};
use super::files::Stamp;
use super::pem::{self, Pem};
use super::plugin::{Answer, Plugin};
use crate::api::tls;
use crate::api::validity::Validity;
use crate::clock;
use crate::input::{InputError, text};

pub const CERTIFICATE: [&str; 2] = ["client-certificate-data", "client-certificate"];
const TOKEN_FILE_LIFE: Duration = Duration::from_secs(60);
/// So that a token does not run out on its way to the server.
const RENEWAL_MARGIN: Duration = Duration::from_secs(10);

enum Source {
    /// The `Authorization` header, if there is one.
    Fixed(Option<HeaderValue>),
    /// With the token to use if the file cannot be read.
    TokenFile(Setting<PathBuf>, Option<HeaderValue>),
    Plugin(Plugin),
}

/// It holds secrets, so it has no `Debug`.
pub struct User {
    source: Source,
    certificate: Option<Arc<CertifiedKey>>,
    /// What kube sends for us: impersonation, and the token of an `auth-provider`.
    pub delegated: Setting<AuthInfo>,
}

/// What is sent for now.
#[derive(Clone)]
pub struct Login {
    pub header: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub renew_at: Option<SystemTime>,
}

impl User {
    /// A certificate is sent beside a token or a password. A plugin runs only if there is none of them.
    pub fn read(field: &Field<'_>, cluster: &Cluster, stamp: &mut Stamp) -> Result<Self, InputError> {
        let mut delegated = field.setting(impersonation(field)?);
        if !cluster.has_tls() {
            return Ok(Self { source: Source::Fixed(None), certificate: None, delegated });
        }
        let certificate = read_certificate(field, stamp)?;
        let token = field.get("token").given()?.map(|token| bearer(&token)).transpose()?;
        let name = field.get("username").given()?;
        let exec = field.get("exec").map()?;
        let source = if let Some(path) = field.get("tokenFile").path()? {
            Source::TokenFile(path, token)
        } else if token.is_some() {
            Source::Fixed(token)
        } else if let Some(name) = name {
            let pair = BASE64_STANDARD.encode(format!("{}:{}", name.value, field.get("password").text()?));
            Source::Fixed(header(&format!("Basic {pair}")))
        } else if certificate.is_none() && !exec.value.is_null() {
            Source::Plugin(Plugin::read(&exec, &cluster.description)?)
        } else {
            delegated.value.auth_provider = provider(&field.get("auth-provider").map()?)?;
            Source::Fixed(None)
        };
        Ok(Self { source, certificate, delegated })
    }

    pub fn validity(&self) -> Option<Validity> {
        Validity::of(self.certificate.as_ref()?.cert.first()?)
    }

    /// It blocks on a file or a plugin. `last` stands in for a token file that is being replaced.
    pub fn log_in(&self, last: Option<HeaderValue>) -> Result<Login, InputError> {
        let (header, renew_at) = match &self.source {
            Source::Fixed(header) => (header.clone(), None),
            Source::TokenFile(path, given) => {
                let read = pem::read_text(path).and_then(|token| bearer(&path.with(token)));
                let header = read.or_else(|error| last.or(given.clone()).ok_or(error))?;
                (Some(header), Some(clock::wall() + TOKEN_FILE_LIFE))
            }
            Source::Plugin(plugin) => return from_plugin(plugin.ask()?),
        };
        Ok(Login { header, certificate: self.certificate.clone(), renew_at })
    }
}

fn from_plugin(Answer { token, certificate, key, expires }: Answer) -> Result<Login, InputError> {
    let refuse =
        |what: &str, cause: &str| token.error(format!("is a credential plugin whose {what} {cause}"));
    let pair = || {
        let chain =
            tls::certificates(certificate.as_bytes()).map_err(|cause| refuse("certificate", cause))?;
        tls::client_key(chain, key.as_bytes()).map_err(|cause| refuse("key", &cause))
    };
    let margin =
        |end: SystemTime| RENEWAL_MARGIN.min(end.duration_since(clock::wall()).unwrap_or_default() / 2);
    let header = (!token.value.is_empty()).then(|| bearer(&token)).transpose()?;
    let certificate = (!key.is_empty()).then(pair).transpose()?;
    Ok(Login { header, certificate, renew_at: expires.map(|end| end - margin(end)) })
}

fn header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn bearer(source: &Setting<String>) -> Result<HeaderValue, InputError> {
    match source.value.trim() {
        "" => Err(source.error("gives an empty token")),
        token => header(&format!("Bearer {token}"))
            .ok_or_else(|| source.error("gives a token with a line break or a control character in it")),
    }
}

fn read_certificate(user: &Field<'_>, stamp: &mut Stamp) -> Result<Option<Arc<CertifiedKey>>, InputError> {
    let Some(certificate) = Pem::locate(user, CERTIFICATE, stamp)? else { return Ok(None) };
    let key = Pem::locate(user, ["client-key-data", "client-key"], stamp)?;
    let certificate = certificate.read()?;
    let chain = tls::certificates(&certificate.value).map_err(|cause| certificate.error(cause))?;
    // The kubelet keeps both in one file.
    let key = key.map_or(Ok(certificate), Pem::read)?;
    tls::client_key(chain, &key.value).map(Some).map_err(|cause| key.error(cause))
}

fn impersonation(user: &Field<'_>) -> Result<AuthInfo, InputError> {
    let name = text::non_empty(user.get("as").text()?);
    let uid = text::non_empty(user.get("as-uid").text()?);
    let groups = user.get("as-groups").texts()?;
    let extra =
        user.get("as-user-extra").entries()?.into_iter().map(|(key, values)| Ok((key, values.texts()?)));
    let extra: HashMap<_, _> = extra.collect::<Result<_, InputError>>()?;
    if name.is_none() && (uid.is_some() || !groups.is_empty() || !extra.is_empty()) {
        return Err(user.error("has as-uid, as-groups or as-user-extra, which need as"));
    }
    Ok(AuthInfo {
        impersonate: name,
        impersonate_uid: uid,
        impersonate_groups: Some(groups),
        impersonate_user_extra: Some(extra),
        ..AuthInfo::default()
    })
}

fn provider(field: &Field<'_>) -> Result<Option<AuthProviderConfig>, InputError> {
    if field.value.is_null() {
        return Ok(None);
    }
    let mut config = HashMap::<String, String>::new();
    for (key, value) in field.get("config").entries()? {
        let text = value.text()?;
        // kube would panic on such a token.
        if key.ends_with("-token") && !text.is_empty() {
            bearer(&value.setting(text.clone()))?;
        }
        config.insert(key, text.trim().into());
    }
    // Without both, it takes what the command prints unchecked.
    if config.contains_key("cmd-path")
        && !["token-key", "expiry-key"].iter().all(|key| config.contains_key(*key))
    {
        return Err(field.error("has cmd-path, and lacks token-key or expiry-key"));
    }
    Ok(Some(AuthProviderConfig { name: field.get("name").text()?, config, other: Default::default() }))
}
