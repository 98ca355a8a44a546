//! An address to listen on, as Prometheus users write it.

use std::net::SocketAddr;
use std::str::FromStr;

use crate::scheduling::deserialize_from_str;

/// `None` opens no port.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Listen(pub Option<SocketAddr>);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelled = match text.trim().rsplit_once(':') {
            None if text.trim().is_empty() => return Ok(Self(None)),
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text.trim().to_owned(),
        };
        let address = spelled.parse().ok().filter(|address: &SocketAddr| address.port() != 0);
        address.map(|address| Self(Some(address))).ok_or_else(|| {
            format!("bad address {text:?}: use an IP address and a port, such as \"127.0.0.1:9467\" or \"[::]:9467\"")
        })
    }
}
deserialize_from_str!(Listen, "an address in quotes, such as \"127.0.0.1:9467\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listen_takes_the_usual_short_forms_and_no_host_name() {
        let read =
            |text: &str| text.parse::<Listen>().map(|listen| listen.0.map(|address| address.to_string()));
        for (text, address) in [(":1", "0.0.0.0:1"), ("localhost:2", "127.0.0.1:2"), (" [::1]:3", "[::1]:3")]
        {
            assert_eq!(read(text), Ok(Some(address.into())));
        }
        assert_eq!(read(""), Ok(None));
        for text in ["9467", "127.0.0.1", ":0", ":65536", "cp-1:9467", "http://127.0.0.1:9467"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
