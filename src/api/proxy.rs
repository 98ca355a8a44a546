//! Which proxy reaches the API, decided as kubectl decides it. kube's own choice differs: it
//! proxies loopback, lets `NO_PROXY` override `proxy-url`, and fails on some values of it.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

#[derive(Clone)]
pub struct Proxy {
    /// `scheme://host:port`. It is safe to show.
    pub address: Uri,
    /// The user and the password.
    pub login: Option<(String, String)>,
}

impl Proxy {
    /// The URL may hold a password, so no error repeats it.
    fn parse(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (scheme, usual_port) = match scheme.to_lowercase().as_str() {
            "http" => ("http", 80),
            "https" => ("https", 443),
            "socks5" | "socks5h" => ("socks5", 1080),
            _ => return Err("the proxy must be http, https or socks5"),
        };
        let (login, place) =
            rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let address = format!("{scheme}://{place}").parse::<Uri>().ok().and_then(|url| {
            format!("{scheme}://{}:{}", url.host()?, url.port_u16().unwrap_or(usual_port)).parse().ok()
        });
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let address = address.ok_or("the proxy's address is not a URL")?;
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self { address, login: login.map(|(user, password)| (decode(user), decode(password))) })
    }
}

pub fn choose(
    server: &Uri,
    configured: Option<&str>,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, &'static str> {
    let either = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(variable).find(|value| !value.is_empty())
    };
    let secure = server.scheme_str() != Some("http");
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if secure { 443 } else { 80 });
    let local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let exemptions = either("NO_PROXY").unwrap_or_default().to_lowercase();
    let exempt = exemptions.split(',').any(|entry| covers(entry.trim(), &host, port));
    let proxy = match configured.filter(|url| !url.is_empty()) {
        Some(url) => Some(url.to_owned()),
        None if local || exempt => None,
        None => either(if secure { "HTTPS_PROXY" } else { "HTTP_PROXY" }),
    };
    proxy.as_deref().map(Proxy::parse).transpose()
}

fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, wanted)) if wanted.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None if entry == "*" => return true,
        None => entry,
    };
    if address.is_some() {
        return name.parse().ok() == address;
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxied(server: &str, configured: Option<&str>, no_proxy: &str) -> Option<String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some("proxy.test:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        choose(&server.parse().unwrap(), configured, &variable)
            .unwrap()
            .map(|proxy| proxy.address.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, direct) in [
            ("https://192.0.2.1:6443", "", false),
            ("https://192.0.2.1:6443", ",, junk/99", false),
            ("https://192.0.2.1:6443", "a.test, 192.0.2.0/24", true),
            ("https://192.0.2.1:6443", "198.51.100.0/24", false),
            ("https://192.0.2.1:6443", "192.0.2.1:6443", true),
            ("https://192.0.2.1:6443", "192.0.2.1:443", false),
            ("https://192.0.2.1:6443", "2.1", false),
            ("https://[2001:db8::1]:6443", "2001:db8::/32", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://API.a.test", "A.test", true),
            ("https://a.test", ".a.test", false),
            ("https://api.a.test", "*.a.test:443", true),
            ("https://nota.test", "a.test", false),
            ("https://a.test", "*", true),
            ("https://127.0.0.2", "", true),
            ("https://localhost", "", true),
            ("http://a.test", "", true),
        ] {
            let expected = (!direct).then(|| "http://proxy.test:3128/".to_owned());
            assert_eq!(proxied(server, None, no_proxy), expected, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn a_proxy_without_a_port_gets_that_of_its_protocol() {
        let address = |url| Proxy::parse(url).unwrap().address.to_string();
        assert_eq!(
            ["p", "https://a:b@p/", "socks5h://[2001:db8::1]"].map(address),
            ["http://p:80/", "https://p:443/", "socks5://[2001:db8::1]:1080/"]
        );
    }

    #[test]
    fn the_kubeconfigs_proxy_beats_the_variables() {
        assert_eq!(proxied("https://localhost", Some("socks5://p:1"), "*").unwrap(), "socks5://p:1/");
    }
}
