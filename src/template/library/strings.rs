//! Filters on text.

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::ValueKind;
use minijinja::{State, Value, filters};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::arguments::{self, bind, check_size, given, integer_or, limit, only, text, text_or};
use super::table::Table;
use super::{ordering, python};
use crate::input::text::{join as joined, non_empty};
use crate::template::failure::{Result, refuse};

pub const FILTERS: Table = &[
    ("string", |_, args| convert(args, str::to_owned)),
    ("lower", |_, args| convert(args, str::to_lowercase)),
    ("upper", |_, args| convert(args, str::to_uppercase)),
    ("capitalize", |_, args| convert(args, capitalize)),
    ("title", |_, args| {
        convert(args, |text| {
            text.split_inclusive(|c: char| c.is_whitespace() || "-({[<".contains(c)).map(capitalize).collect()
        })
    }),
    ("trim", |_, args| {
        let [value, chars] = bind(args, ["value", "chars?"])?;
        let whole = python::str(&value)?;
        let chars = given(&chars).map(text).transpose()?;
        Ok(whole.trim_matches(|c: char| chars.map_or(c.is_whitespace(), |chars| chars.contains(c))).into())
    }),
    ("replace", |_, args| {
        let [value, old, new, count] = bind(args, ["value", "old", "new", "count?"])?;
        replace(&python::str(&value)?, &python::str(&old)?, &python::str(&new)?, limit(&count)?)
    }),
    ("split", |_, args| split(args, false)),
    ("join", join),
    ("indent", indent),
    ("format", |state, args| {
        check_format(args, '%')?;
        Value::from_function(filters::format).call(state, args)
    }),
    ("quote", |_, args| {
        let whole = python::str_or_empty(&only(args)?)?;
        let is_safe =
            !whole.is_empty() && whole.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
        Ok(if is_safe { whole } else { format!("'{}'", whole.replace('\'', r#"'"'"'"#)) }.into())
    }),
    ("b64encode", |_, args| convert(args, |text| BASE64_STANDARD.encode(text))),
    ("b64decode", |_, args| {
        let encoded: String = text(&only(args)?)?.split_whitespace().collect();
        let bytes = crate::input::base64::decode(encoded).map_err(|_| refuse("the text is not base64"))?;
        String::from_utf8(bytes).map(Value::from).map_err(|_| refuse("the result is not UTF-8 text"))
    }),
    ("comment", comment),
    ("basename", |_, args| Ok(text(&only(args)?)?.rsplit('/').next().into())),
    ("dirname", |_, args| {
        let path = only(args)?;
        let head = text(&path)?.trim_end_matches(|c| c != '/');
        Ok(Some(head.trim_end_matches('/')).filter(|head| !head.is_empty()).unwrap_or(head).into())
    }),
    ("urlencode", urlencode),
    ("urlsplit", urlsplit),
];

fn convert(args: &[Value], change: fn(&str) -> String) -> Result<Value> {
    Ok(change(&python::str(&only(args)?)?).into())
}

pub fn capitalize(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).collect::<String>() + &chars.as_str().to_lowercase()
}

pub fn replace(whole: &str, old: &str, new: &str, count: Option<usize>) -> Result<Value> {
    let count = whole.matches(old).take(count.unwrap_or(usize::MAX)).count();
    check_size(count.saturating_mul(new.len()))?;
    Ok(whole.replacen(old, new, count).into())
}

pub fn split(args: &[Value], from_end: bool) -> Result<Value> {
    let [value, separator, most] = bind(args, ["value", "sep?", "maxsplit?"])?;
    let mut rest = text(&value)?;
    let most = limit(&most)?.unwrap_or(usize::MAX);
    let mut parts = Vec::new();
    match given(&separator).map(text).transpose()? {
        Some("") => return Err(refuse("the separator is empty")),
        Some(separator) if from_end => parts.extend(rest.rsplitn(most.saturating_add(1), separator)),
        Some(separator) => parts.extend(rest.splitn(most.saturating_add(1), separator)),
        None => loop {
            rest = if from_end { rest.trim_end() } else { rest.trim_start() };
            let cut = match from_end {
                true => rest.rsplit_once(char::is_whitespace).map(|(rest, word)| (word, rest)),
                false => rest.split_once(char::is_whitespace),
            };
            let Some((word, more)) = cut.filter(|_| parts.len() < most) else {
                parts.extend(Some(rest).filter(|rest| !rest.is_empty()));
                break;
            };
            parts.push(word);
            rest = more;
        },
    }
    if from_end {
        parts.reverse();
    }
    check_size(parts.len() * 16)?;
    Ok(parts.into_iter().collect())
}

fn join(state: &mut State, args: &[Value]) -> Result<Value> {
    let [value, separator, attribute] = bind(args, ["value", "d?", "attribute?"])?;
    let separator = python::str_or_empty(&separator)?;
    let mut result = String::new();
    for (at, mut item) in arguments::items(&value)?.into_iter().enumerate() {
        if let Some(path) = given(&attribute) {
            item = ordering::follow(state, &item, &python::str(path)?)?;
        }
        result.extend([if at == 0 { "" } else { &separator }, &python::str(&python::defined(state, item)?)?]);
        check_size(result.len())?;
    }
    Ok(result.into())
}

fn indent(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, width, first, blank] = bind(args, ["value", "width?", "first?", "blank?"])?;
    let whole = format!("{}\n", text(&value)?);
    let margin = match width.as_str() {
        Some(margin) => margin.into(),
        None => {
            let width = usize::try_from(integer_or(&width, 4)?).unwrap_or_default();
            check_size(width).map(|()| " ".repeat(width))?
        }
    };
    check_size(margin.len().saturating_mul(whole.lines().count()))?;
    let line = |(at, line): (usize, &str)| {
        let is_indented = if at == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
        format!("{}{line}", if is_indented { &margin } else { "" })
    };
    Ok(joined(whole.lines().enumerate().map(line), "\n").into())
}

fn comment(_: &mut State, args: &[Value]) -> Result<Value> {
    let names = [
        "value",
        "style?",
        "decoration?",
        "beginning?",
        "end?",
        "prefix?",
        "postfix?",
        "prefix_count?",
        "postfix_count?",
    ];
    let [value, style, decoration, beginning, end, prefix, postfix, prefixes, postfixes] = bind(args, names)?;
    let [usual_beginning, usual_decoration, usual_end] = match text_or(&style, "plain")? {
        "plain" => ["", "# ", ""],
        "erlang" => ["", "% ", ""],
        "c" => ["", "// ", ""],
        "cblock" => ["/*", " * ", " */"],
        "xml" => ["<!--", " - ", "-->"],
        _ => return Err(refuse("the style must be plain, erlang, c, cblock or xml")),
    };
    let mark = text_or(&decoration, usual_decoration)?;
    let repeated = |line: &str, count: &Value| {
        let count = limit(count)?.unwrap_or(usize::from(count.is_undefined()));
        check_size(count.saturating_mul(line.len() + 24)).map(|()| vec![line.to_owned(); count])
    };
    let mut lines = Vec::from_iter(non_empty(text_or(&beginning, usual_beginning)?));
    match text_or(&prefix, mark.trim_end())? {
        "" => {}
        "\n" => lines.extend(repeated("", &prefixes)?),
        prefix => lines.extend(repeated(prefix, &prefixes)?),
    }
    let marked = replace(text(&value)?, "\n", &format!("\n{mark}"), None)?;
    lines.push(format!("{mark}{marked}").replace(&format!("{mark}\n"), &format!("{}\n", mark.trim_end())));
    lines.extend(repeated(text_or(&postfix, mark.trim_end())?, &postfixes)?);
    lines.extend(non_empty(text_or(&end, usual_end)?));
    Ok(lines.join("\n").into())
}

/// The operator `%` on text.
pub fn percent(state: &mut State, format: &Value, operand: &Value) -> Result<Value> {
    let fields = text(format)?.replace("%%", "");
    let as_printed = |value: Value| match value.kind() {
        ValueKind::String | ValueKind::Number | ValueKind::Bool => Ok(value),
        _ => python::str(&value).map(Value::from),
    };
    let mut args = vec![format.clone()];
    if operand.kind() == ValueKind::Map && fields.contains("%(") {
        args.push(operand.clone());
    } else {
        let values = if operand.is_tuple() { arguments::items(operand)? } else { vec![operand.clone()] };
        // Python lets a list or a map go unused.
        let is_unused = !fields.contains('%') && !operand.is_tuple() && operand.as_object().is_some();
        if values.len() != fields.matches('%').count() && !is_unused {
            return Err(refuse("% needs as many values as the text has fields"));
        }
        args.extend(values.into_iter().filter(|_| !is_unused).map(as_printed).collect::<Result<Vec<_>>>()?);
    }
    check_format(&args, '%')?;
    Value::from_function(filters::format).call(state, &args)
}

fn urlencode(_: &mut State, args: &[Value]) -> Result<Value> {
    const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~');
    const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
    let value = only(args)?;
    if value.as_object().is_none() {
        return Ok(utf8_percent_encode(&python::str(&value)?, IN_PATH).to_string().into());
    }
    let pair = |item: &Value| match <[_; 2]>::try_from(arguments::items(item)?) {
        Ok(pair) => Ok(pair.into()),
        Err(_) => Err(arguments::misfit("a pair", item)),
    };
    let encode = |value| {
        python::str(value).map(|text| utf8_percent_encode(&text, IN_QUERY).to_string().replace("%20", "+"))
    };
    let pairs = match value.kind() {
        ValueKind::Map => arguments::pairs(&value)?,
        _ => arguments::items(&value)?.iter().map(pair).collect::<Result<_>>()?,
    };
    let pairs = pairs.iter().map(|(key, value)| Ok(format!("{}={}", encode(key)?, encode(value)?)));
    Ok(pairs.collect::<Result<Vec<_>>>()?.join("&").into())
}

/// Python's splits any text and normalises none, which no URL parser does.
fn urlsplit(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, query] = bind(args, ["value", "query?"])?;
    let url = text(&value)?.trim_start_matches(|c| c <= ' ').replace(['\t', '\r', '\n'], "");
    let is_scheme = |(scheme, _): &(&str, &str)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = url.split_once(':').filter(is_scheme).unwrap_or(("", &url));
    let (rest, fragment) = rest.split_once('#').unwrap_or((rest, ""));
    let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let (netloc, path) = rest
        .strip_prefix("//")
        .map_or(("", rest), |rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
    let (login, address) =
        netloc.rsplit_once('@').map_or((None, netloc), |(login, address)| (Some(login), address));
    let (host, port) = match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    };
    let port = Some(port).filter(|port| !port.is_empty()).map(str::parse::<u16>).transpose();
    let parts = Value::from_pairs([
        ("fragment", Value::from(fragment)),
        ("hostname", non_empty(host.to_lowercase()).into()),
        ("netloc", netloc.into()),
        ("password", login.and_then(|login| Some(login.split_once(':')?.1)).into()),
        ("path", path.into()),
        ("port", port.map_err(|_| refuse("the port is not valid"))?.into()),
        ("query", parameters.into()),
        ("scheme", scheme.to_lowercase().into()),
        ("username", login.and_then(|login| login.split(':').next()).into()),
    ]);
    match text_or(&query, "")? {
        "" => Ok(parts),
        name => Some(parts.get_attr(name)?)
            .filter(|part| !part.is_undefined())
            .ok_or_else(|| refuse("a URL has no such part")),
    }
}

/// The engine formats without a limit on the size. `args` starts with the format, whose fields start with `mark`.
pub fn check_format(args: &[Value], mark: char) -> Result<()> {
    /// The estimate takes each field to be the largest, so it gets more room than a result has.
    const SLACK: usize = 8;
    let [format, values @ ..] = args else { return Ok(()) };
    let Some(format) = format.as_str() else { return Ok(()) };
    // A field may also ask for a width.
    let numbers = format.split(mark).skip(1).filter_map(|field| field.split('}').next()?.split_once(':'));
    let numbers = numbers.flat_map(|(_, spec)| spec.split(|c: char| !c.is_ascii_digit()));
    let mut largest =
        numbers.filter(|_| mark == '{').filter_map(|digits| digits.parse().ok()).max().unwrap_or(0);
    for value in values {
        largest = largest.max(python::str(value)?.len());
    }
    check_size(format.matches(mark).count().saturating_mul(largest) / SLACK)
}
