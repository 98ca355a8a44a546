//! A kubeconfig's cluster: where the server is, and how to know it.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use rustls::pki_types::ServerName;
use serde_json::{Value, json};

use super::field::Field;
use super::files::Stamp;
use super::pem::Pem;
use crate::api::proxy::{self, Proxy};
use crate::api::tls::Trust;
use crate::input::InputError;

pub struct Cluster {
    pub url: Uri,
    pub proxy: Option<Proxy>,
    pub trust: Trust,
    pub server_name: Option<ServerName<'static>>,
    /// What a credential plugin may ask to be told.
    pub description: Value,
}

impl Cluster {
    pub fn read(field: &Field<'_>, stamp: &mut Stamp) -> Result<Self, InputError> {
        let server = field.get("server");
        let written = server.given()?.ok_or_else(|| server.error("is missing"))?.value;
        let url =
            parse_url(&written).ok_or_else(|| server.error("is not a URL such as https://192.0.2.1:6443"))?;
        let proxy_url = field.get("proxy-url").given()?;
        let variable = |name: &str| std::env::var(name).ok();
        let proxy = proxy::choose(&url, proxy_url.as_ref().map(|url| url.value.as_str()), &variable)
            .map_err(|cause| server.error(format!("cannot be reached: {cause}")))?;

        let authority = Pem::locate(field, ["certificate-authority-data", "certificate-authority"], stamp)?;
        let authority = authority.map(|pem| pem.read()).transpose()?;
        let is_insecure = field.get("insecure-skip-tls-verify").flag()?;
        let trust = match &authority {
            _ if is_insecure => Trust::Anyone,
            Some(pem) => Trust::of(&pem.value).map_err(|cause| pem.error(cause))?,
            None => Trust::system(),
        };
        let name = field.get("tls-server-name").given()?;
        let server_name = name.as_ref().map(|name| {
            ServerName::try_from(name.value.clone()).map_err(|_| name.error("is no host name or address"))
        });

        let extensions = field.get("extensions").items()?;
        let for_plugin =
            extensions.iter().find(|item| item.get("name").value == "client.authentication.k8s.io/exec");
        let mut description = json!({
            "server": written,
            "tls-server-name": name.map(|name| name.value),
            "insecure-skip-tls-verify": is_insecure.then_some(true),
            "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem.value)),
            "proxy-url": proxy_url.map(|url| url.value),
            "disable-compression": field.get("disable-compression").flag()?.then_some(true),
            "config": for_plugin.map(|item| item.get("extension").value),
        });
        if let Some(fields) = description.as_object_mut() {
            fields.retain(|key, value| !value.is_null() || key == "config");
        }
        Ok(Self { url, proxy, trust, server_name: server_name.transpose()?, description })
    }

    /// `scheme://host:port`, which is safe to show.
    pub fn address(&self) -> String {
        let authority = self.url.authority().map(|authority| authority.as_str()).unwrap_or_default();
        format!("{}://{authority}", self.url.scheme_str().unwrap_or_default())
    }

    pub fn has_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }
}

/// Without its login and its query.
fn parse_url(written: &str) -> Option<Uri> {
    let (scheme, rest) = written.split_once("://").unwrap_or(("https", written));
    let scheme = ["https", "http"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let host = url.host().filter(|host| !host.is_empty())?;
    let authority = url.authority()?.as_str();
    let address = authority.rsplit('@').next()?.trim_end_matches(':');
    (address == host || url.port().is_some()).then_some(())?;
    format!("{scheme}://{address}{}", url.path()).parse().ok()
}
