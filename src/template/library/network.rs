//! Filters on addresses and networks, as the collection ansible.utils has them. What is no address gives false.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::value::ValueKind;
use minijinja::{State, Value};

use super::arguments::{self, bind, given, is_list, items, only};
use super::python;
use super::table::Table;
use crate::template::failure::{Result, refuse};

pub const FILTERS: Table = &[
    ("ipaddr", |_, args| filter(args, None)),
    ("ipv4", |_, args| filter(args, Some(4))),
    ("ipv6", |_, args| filter(args, Some(6))),
    ("ipwrap", |_, args| match only(args)? {
        list if is_list(&list) => items(&list)?.into_iter().map(wrap_item).collect(),
        value if matches!(value.kind(), ValueKind::String | ValueKind::Bool) => {
            Ok(match Address::parse(&value) {
                Some(address) if address.version() == 4 => address.plain().into(),
                Some(address) => address.wrapped().into(),
                None => value,
            })
        }
        value => Err(arguments::misfit("text or a list", &value)),
    }),
    ("ipmath", |_, args| {
        let [value, amount] = bind(args, ["value", "amount"])?;
        let address = Address::parse(&value).filter(|_| whole(&value).is_err());
        let address = address.ok_or_else(|| refuse("it is no address"))?;
        let moved = moved(address.net.addr(), whole(&amount)?);
        Ok(moved.ok_or_else(|| refuse("the result is out of range"))?.to_string().into())
    }),
    ("ipsubnet", subnet),
    ("nthhost", |_, args| {
        let [value, query] = bind(args, ["value", "query"])?;
        let Some((address, at)) = Address::parse(&value).zip(whole(&query).ok()) else {
            return Ok(false.into());
        };
        match address.nth(at) {
            None if at < 0 => Err(refuse("the network is too small")),
            host => Ok(host.map_or(false.into(), |host| host.to_string().into())),
        }
    }),
];

fn whole(value: &Value) -> Result<i128> {
    python::str(value)?.parse().map_err(|_| arguments::misfit("a whole number", value))
}

/// A prefix length as the query divides a network, and widens a single address. A network as the query gives the position in it.
fn subnet(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, query, index] = bind(args, ["value", "query?", "index?"])?;
    if !matches!(value.kind(), ValueKind::String | ValueKind::Number) {
        return Err(arguments::misfit("text", &value));
    }
    let Some(address) = Address::parse(&value) else { return Ok(false.into()) };
    let net = address.net.trunc();
    let query = python::str_or_empty(&query)?;
    let index = given(&index).map(whole).transpose()?;
    let bits = net.max_prefix_len();
    let outside = || refuse("the network has no such subnet");
    let of_length = |first: IpAddr, length: u8| {
        IpNet::new(first, length).map(|net| net.trunc().to_string().into()).map_err(|_| outside())
    };
    match query.parse::<u8>() {
        _ if query.is_empty() => Ok(net.to_string().into()),
        Ok(length) if length > bits => Ok(false.into()),
        Ok(length) if address.span() == 0 => {
            let count = i128::from(bits - length);
            match index.unwrap_or_default() {
                at if 2 * at > i128::from(bits) + 1 || at < -count => Ok(false.into()),
                at if at >= count => Err(outside()),
                at => of_length(net.addr(), length + at.rem_euclid(count) as u8),
            }
        }
        Ok(length) => {
            let count = length.checked_sub(net.prefix_len()).and_then(|more| 2_i128.checked_pow(more.into()));
            match (count, index) {
                (Some(count), None) => Ok(count.to_string().into()),
                (Some(count), Some(at)) if (-count..count).contains(&at) => {
                    let offset = at.rem_euclid(count).checked_shl((bits - length).into()).unwrap_or_default();
                    of_length(moved(net.addr(), offset).ok_or_else(outside)?, length)
                }
                (_, Some(_)) => Ok(false.into()),
                (None, None) => Err(outside()),
            }
        }
        Err(_) => {
            let outer = Address::parse(&query.into()).map(|outer| outer.net.trunc());
            let outer = outer.filter(|outer| outer.contains(&net)).ok_or_else(outside)?;
            let offset = number(net.addr()) - number(outer.addr());
            let position = offset.checked_shr((bits - net.prefix_len()).into()).unwrap_or_default();
            Ok(position.saturating_add(1).to_string().into())
        }
    }
}

fn filter(args: &[Value], version: Option<u8>) -> Result<Value> {
    let [value, query] = bind(args, ["value", "query?"])?;
    let query = python::str_or_empty(&query)?;
    match value.kind() {
        ValueKind::String | ValueKind::Bool => answer(&value, &query, version, 0),
        _ if is_list(&value) || value.is_integer() => answer(&value, &query, version, 0),
        _ => Err(arguments::misfit("text or a list", &value)),
    }
}

/// Of a list, the answers that are not false.
fn answer(value: &Value, query: &str, version: Option<u8>, depth: usize) -> Result<Value> {
    if is_list(value) {
        let answers =
            items(value)?.into_iter().map(|item| answer(&item, query, version, python::deeper(depth)?));
        return answers.filter(|answer| answer.as_ref().map_or(true, Value::is_true)).collect();
    }
    let address = match python::str(value)?.parse::<u128>() {
        Ok(bits) if version == Some(6) => Address::parse(&Ipv6Addr::from_bits(bits).to_string().into()),
        _ => Address::parse(value),
    };
    let address = address.filter(|address| version.is_none_or(|version| version == address.version()));
    address.map_or(Ok(false.into()), |address| address.answer(query))
}

fn wrap_item(value: Value) -> Result<Value> {
    answer(&value, "wrap", None, 0).map(|wrapped| if wrapped.is_true() { wrapped } else { value })
}

struct Address {
    net: IpNet,
    /// It was written with a prefix or a mask.
    has_prefix: bool,
    written: String,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn moved(from: IpAddr, by: i128) -> Option<IpAddr> {
    let bits = number(from).checked_add_signed(by)?;
    Some(match from {
        IpAddr::V4(_) => Ipv4Addr::from_bits(bits.try_into().ok()?).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
    })
}

impl Address {
    fn parse(value: &Value) -> Option<Self> {
        let written = python::str(value).ok().filter(|_| value.is_true())?;
        if let Ok(bits) = written.parse::<u128>() {
            let address = u32::try_from(bits).map_or(IpAddr::V6(bits.into()), |bits| IpAddr::V4(bits.into()));
            let net = IpNet::from(address);
            return Some(Self { net, has_prefix: false, written: net.to_string() });
        }
        let net = match written.split_once('/') {
            None => written.parse::<IpAddr>().ok()?.into(),
            Some((address, prefix)) => match prefix.parse() {
                Ok(length) => IpNet::new(address.parse().ok()?, length).ok()?,
                Err(_) => IpNet::with_netmask(address.parse().ok()?, prefix.parse().ok()?).ok()?,
            },
        };
        Some(Self { net, has_prefix: written.contains('/'), written })
    }

    fn version(&self) -> u8 {
        if self.net.addr().is_ipv4() { 4 } else { 6 }
    }

    fn plain(&self) -> String {
        if self.has_prefix { self.net.to_string() } else { self.net.addr().to_string() }
    }

    /// One less than the number of addresses.
    fn span(&self) -> u128 {
        number(self.net.hostmask())
    }

    /// A negative one counts from the end.
    fn nth(&self, at: i128) -> Option<IpAddr> {
        let host = if at < 0 { moved(self.net.broadcast(), at + 1) } else { moved(self.net.network(), at) };
        host.filter(|host| self.net.contains(host))
    }

    fn wrapped(&self) -> String {
        match self.net {
            IpNet::V4(_) => self.written.clone(),
            IpNet::V6(net) if self.has_prefix => format!("[{}]/{}", net.addr(), net.prefix_len()),
            IpNet::V6(net) => format!("[{}]", net.addr()),
        }
    }

    fn usable(&self, is_first: bool) -> Result<Option<IpAddr>> {
        let margin = i128::from(self.span() > 1);
        match self.has_prefix {
            true => Ok(self.nth(if is_first { margin } else { -1 - margin }).filter(|_| self.span() > 0)),
            false => Err(refuse("it is no network")),
        }
    }

    fn answer(&self, query: &str) -> Result<Value> {
        fn text(found: Option<impl ToString>) -> Value {
            found.map(|found| found.to_string()).into()
        }
        let net = self.net;
        let span = self.span();
        let is_network = span > 0 && net.addr() == net.network();
        let is_host = !is_network || (span == 1 && net.addr().is_ipv4());
        Ok(match query {
            "" => self.plain().into(),
            "address" | "ip" => text((is_host || net.addr().is_ipv6()).then(|| net.addr())),
            "host" => text(is_host.then_some(net)),
            "net" => text(is_network.then_some(net)),
            "cidr" => text(Some(net)),
            "subnet" | "network/prefix" => text(Some(net.trunc())),
            "network" => text(Some(net.network())),
            "netmask" => text(Some(net.netmask())),
            "broadcast" => text((span > 1).then(|| net.broadcast())),
            "prefix" => net.prefix_len().into(),
            "size" => span.checked_add(1).into(),
            "version" => self.version().into(),
            "bool" => true.into(),
            "wrap" => self.wrapped().into(),
            "first_usable" | "last_usable" => text(self.usable(query == "first_usable")?),
            "range_usable" => text(
                self.usable(true)?.zip(self.usable(false)?).map(|(first, last)| format!("{first}-{last}")),
            ),
            _ if let Ok(at) = query.parse() => match self.nth(at) {
                _ if span == 0 => self.plain().into(),
                Some(host) => format!("{host}/{}", net.prefix_len()).into(),
                None => false.into(),
            },
            _ if let Some(outer) = Self::parse(&query.into()) => {
                text(outer.net.contains(&net).then_some(&self.written))
            }
            _ => return Err(refuse("that query is not offered")),
        })
    }
}
