//! A forward proxy on loopback that speaks HTTP, HTTPS and SOCKS5. Whatever it is asked for, it leads
//! to the lab.

use std::io;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::Lab;
use super::api::RUNTIME;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub struct Tunnel {
    pub port: u16,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Lab {
    /// With the API server's own certificate.
    pub fn tls_acceptor(&self) -> TlsAcceptor {
        let certificate = CertificateDer::from_pem_file(self.file("pki/apiserver.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.file("pki/apiserver.key")).unwrap();
        let tls = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate], key);
        TlsAcceptor::from(Arc::new(tls.unwrap()))
    }
}

impl Tunnel {
    pub fn start(lab: &Lab) -> Self {
        let tls = lab.tls_acceptor();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let tunnel = Self { port: listener.local_addr().unwrap().port(), asked: Arc::default() };
        let (api, asked) = (lab.port, tunnel.asked.clone());
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, tls.clone(), api, asked.clone()));
            }
        });
        tunnel
    }

    /// The distinct requests since the last call, as `protocol user:password@host:port`.
    pub fn asked(&self) -> Vec<String> {
        let mut asked = std::mem::take(&mut *self.asked.lock().unwrap());
        asked.dedup();
        asked
    }
}

async fn serve(
    client: TcpStream,
    tls: TlsAcceptor,
    api: u16,
    asked: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    let mut first = [0];
    client.peek(&mut first).await?;
    let (protocol, mut client): (_, Box<dyn Stream>) = match first {
        [5] => ("socks5", Box::new(client)),
        [22] => ("https", Box::new(tls.accept(client).await?)),
        _ => ("http", Box::new(client)),
    };
    let request = if first == [5] { socks(&mut client).await? } else { connect(&mut client).await? };
    asked.lock().unwrap().push(format!("{protocol} {request}"));
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", api)).await?)
        .await
        .map(drop)
}

async fn connect(client: &mut impl Stream) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let login =
        head.lines().find_map(|line| line.strip_prefix("Proxy-Authorization: Basic ")).unwrap_or_default();
    let login = String::from_utf8(BASE64_STANDARD.decode(login).unwrap()).unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(format!("{login}@{}", head.split(' ').nth(1).unwrap()))
}

/// RFC 1928 and RFC 1929, for a target given by name.
async fn socks(client: &mut impl Stream) -> io::Result<String> {
    let mut login = String::new();
    if field(client, 1).await?.contains('\x02') {
        client.write_all(&[5, 2]).await?;
        login = format!("{}:{}", field(client, 1).await?, field(client, 0).await?);
        client.write_all(&[1, 0]).await?;
    } else {
        client.write_all(&[5, 0]).await?;
    }
    let (host, port) = (field(client, 4).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("{login}@{host}:{port}"))
}

/// Text that follows `skip` bytes and its own length.
async fn field(client: &mut impl Stream, skip: usize) -> io::Result<String> {
    client.read_exact(&mut vec![0; skip]).await?;
    let (length, mut text) = (client.read_u8().await?, String::new());
    client.take(length.into()).read_to_string(&mut text).await?;
    Ok(text)
}
