//! Host patterns: `node[01:03]`, `db-[a:c]`, `host:2222`.

pub const HOST_LIMIT: usize = 20_000;
const LENGTH_LIMIT: usize = 1000;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub fn expand(pattern: &str) -> Result<Vec<String>, String> {
    if pattern.len() > LENGTH_LIMIT {
        return Err(format!("a host name is longer than the limit of {LENGTH_LIMIT} bytes"));
    }
    let mut names = vec![String::new()];
    let mut rest = without_port(pattern);
    while let Some((head, tail)) = rest.split_once('[') {
        let (range, tail) = tail.split_once(']').ok_or("a host range lacks its ']'")?;
        let items = items(range, HOST_LIMIT / names.len())?;
        let longer =
            names.iter().flat_map(|name| items.iter().map(move |item| format!("{name}{head}{item}")));
        names = longer.collect();
        rest = tail;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// A bare IPv6 address also ends in a colon and digits, and has no port.
fn without_port(pattern: &str) -> &str {
    let Some((host, port)) = pattern.rsplit_once(':') else { return pattern };
    if port.is_empty() || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return pattern;
    }
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let colon_outside_ranges =
        host.split('[').any(|part| part.rsplit(']').next().is_some_and(|outside| outside.contains(':')));
    bracketed.unwrap_or(if colon_outside_ranges { pattern } else { host })
}

fn items(range: &str, room: usize) -> Result<Vec<String>, String> {
    let bad = |why: &str| format!("bad host range [{range}]: {why}");
    let too_many = || bad(&format!("it gives more than the limit of {HOST_LIMIT} hosts"));
    let (first, last, step) = match *range.split(':').collect::<Vec<_>>().as_slice() {
        [first, last] => (first, last, "1"),
        [first, last, step] => (first, last, step),
        _ => return Err(bad("write [first:last] or [first:last:step]")),
    };
    let step = step.parse().ok().filter(|&step| step > 0).ok_or_else(|| bad("its step must be above 0"))?;
    let letter = |bound: &str| LETTERS.find(bound).filter(|_| bound.len() == 1);
    let number = |bound: &str| match bound.parse::<usize>() {
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Err(too_many()),
        parsed => parsed.map_err(|_| bad("its bounds must be two numbers or two letters")),
    };
    let letters = letter(first).zip(letter(last));
    let (from, to) = match letters {
        Some(bounds) => bounds,
        None => (if first.is_empty() { 0 } else { number(first)? }, number(last)?),
    };
    let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
    if width > 0 && width != last.len() {
        return Err(bad("with leading zeros, both bounds must have the same length"));
    }
    if to.checked_sub(from).ok_or_else(|| bad("it runs backwards"))? / step >= room {
        return Err(too_many());
    }
    let show = |at: usize| match letters {
        Some(_) => LETTERS.get(at..=at).unwrap_or_default().into(),
        None => format!("{at:0width$}"),
    };
    Ok((from..=to).step_by(step).map(show).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_ranges_and_drops_ports() {
        for (pattern, names) in [
            ("a:22", "a"),
            ("n[08:10].x:22", "n08.x n09.x n10.x"),
            ("[a:b]-[:4:4]", "a-0 a-4 b-0 b-4"),
            ("2001:db8::22", "2001:db8::22"),
            ("[2001:db8::1]:22", "2001:db8::1"),
        ] {
            assert_eq!(expand(pattern).unwrap().join(" "), names);
        }
    }

    #[test]
    fn refuses_bad_and_huge_ranges() {
        for (pattern, cause) in [
            ("n[0:999999999]", "limit"),
            ("n[0:999][0:999]", "limit"),
            ("n[0:99999999999999999999999]", "limit"),
            ("n[3:1]", "backwards"),
            ("n[01:100]", "same length"),
            ("n[1:2:0]", "step"),
            ("n[a:5]", "bounds"),
            ("n[1:2", "lacks"),
        ] {
            assert!(expand(pattern).unwrap_err().contains(cause), "{pattern}");
        }
    }
}
