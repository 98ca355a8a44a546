//! A connection that carries a kubeconfig's credentials, and renews those that run out.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::{StreamExt, TryStreamExt};
use http::header::AUTHORIZATION;
use http_body_util::BodyExt;
use tokio::sync::Mutex;

use super::Error;
use super::background::Background;
use super::connection;
use super::kubeconfig::{Credentials, Login, unusable};
use super::transport::{Reply, Transport};
use crate::clock;

pub const HANGS: &str = "the kubeconfig's credential plugin hangs, or reading the file does";

#[derive(Clone)]
struct Current {
    login: Login,
    client: kube::Client,
}

pub struct Session {
    credentials: Arc<Credentials>,
    current: Mutex<Current>,
    renewer: Background<Result<Current, Error>>,
}

/// The connections stay, unless the certificate may be another.
fn log_in(credentials: &Credentials, last: Option<Current>) -> Result<Current, Error> {
    let header = last.as_ref().and_then(|last| last.login.header.clone());
    let login = credentials.user.log_in(header).map_err(unusable)?;
    let chain = |login: &Login| login.certificate.as_ref().map(|certificate| certificate.cert.clone());
    let client = match last.filter(|last| chain(&last.login) == chain(&login)) {
        Some(last) => last.client,
        None => connection::open(credentials, login.certificate.clone())?,
    };
    Ok(Current { login, client })
}

impl Session {
    /// A credential plugin runs here, and blocks.
    pub fn start(credentials: Credentials) -> Result<Self, Error> {
        let current = log_in(&credentials, None)?.into();
        Ok(Self { credentials: credentials.into(), current, renewer: Background::new() })
    }

    async fn current(&self) -> Result<Current, Error> {
        let mut current = self.current.lock().await;
        if current.login.renew_at.is_some_and(|due| due <= clock::wall()) {
            let credentials = self.credentials.clone();
            let last = current.clone();
            let renewed = self.renewer.run(move || log_in(&credentials, Some(last))).await;
            *current = renewed.ok_or_else(|| Error::Credentials(HANGS.into()))??;
        }
        Ok(current.clone())
    }
}

impl Transport for Session {
    fn send(&self, mut request: http::Request<Bytes>) -> LocalBoxFuture<'_, Reply> {
        Box::pin(async {
            let Current { login, client } = self.current().await?;
            request.headers_mut().extend(login.header.map(|header| (AUTHORIZATION, header)));
            let response = client.send(request.map(Into::into)).await?;
            Ok(response.map(|body| body.into_data_stream().err_into().boxed_local()))
        })
    }
}
