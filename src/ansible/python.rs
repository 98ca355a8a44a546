//! The two pieces of Python that shape an INI inventory: `shlex.split` and `ast.literal_eval`.

use serde_json::{Map, Number, Value};

const DEPTH_LIMIT: usize = 100;

/// Unlike in a shell, `#` starts a comment even in the middle of a word. `None` for an open quote.
pub fn split(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '#' => break,
            ' ' | '\t' | '\n' => words.extend(word.take()),
            '\\' => word.get_or_insert_default().push(chars.next()?),
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match chars.next()? {
                        end if end == c => break,
                        '\\' if c == '"' => match chars.next()? {
                            escaped @ ('"' | '\\') => word.push(escaped),
                            other => word.extend(['\\', other]),
                        },
                        other => word.push(other),
                    }
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    Some(words)
}

/// The literal's value, or the text itself if it is none: `True` is a boolean, `true` stays text.
pub fn literal(text: &str) -> Value {
    let mut reader = Reader(text);
    let value = reader.value(0).filter(|_| reader.0.trim_start().is_empty() || reader.eat('#'));
    value.unwrap_or_else(|| text.into())
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn eat(&mut self, c: char) -> bool {
        self.0.trim_start().strip_prefix(c).map(|rest| self.0 = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > DEPTH_LIMIT {
            return None;
        }
        if self.eat('{') {
            let mut map = Map::new();
            self.until('}', |reader| {
                let key = reader.value(depth + 1).filter(|_| reader.eat(':'))?;
                let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                map.insert(key, reader.value(depth + 1)?);
                Some(())
            })?;
            return Some(map.into());
        }
        if let Some((_, close)) = [('[', ']'), ('(', ')')].into_iter().find(|&(open, _)| self.eat(open)) {
            let mut items = Vec::new();
            self.until(close, |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
            return Some(items.into());
        }
        // Python 2 printed its strings so, and people pasted them.
        let unprefixed = self.0.trim_start().strip_prefix(['u', 'U']);
        if let Some(rest) = unprefixed.filter(|rest| rest.starts_with(['\'', '"'])) {
            self.0 = rest;
        }
        match ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) {
            Some(quote) => self.string(quote),
            None => self.word(),
        }
    }

    fn until(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(',') {
                return self.eat(close).then_some(());
            }
        }
        Some(())
    }

    fn string(&mut self, quote: char) -> Option<Value> {
        let mut text = String::new();
        let mut chars = self.0.chars();
        loop {
            match chars.next()? {
                end if end == quote => break,
                '\\' => match chars.next()? {
                    escaped @ ('\'' | '"' | '\\') => text.push(escaped),
                    'n' => text.push('\n'),
                    't' => text.push('\t'),
                    other => text.extend(['\\', other]),
                },
                other => text.push(other),
            }
        }
        self.0 = chars.as_str();
        Some(text.into())
    }

    fn word(&mut self) -> Option<Value> {
        let rest = self.0.trim_start();
        let (word, rest) =
            rest.split_at(rest.find([' ', '\t', ',', ':', ']', '}', ')', '#']).unwrap_or(rest.len()));
        self.0 = rest;
        let is_grouped = !word.contains("__") && !word.ends_with('_');
        let plain = if is_grouped { word.replace('_', "") } else { word.into() };
        let digits = plain.strip_prefix(['-', '+']).unwrap_or(&plain).to_lowercase();
        let based = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(|(prefix, radix)| {
            u32::from_str_radix(digits.strip_prefix(prefix).filter(|rest| !rest.starts_with('+'))?, radix)
                .ok()
        });
        let sign = if word.starts_with('-') { -1 } else { 1 };
        let is_number =
            !word.starts_with('_') && digits.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        match word {
            "True" | "False" => Some((word == "True").into()),
            "None" => Some(Value::Null),
            _ if !is_number => None,
            _ if let Some(whole) = based => Some((i64::from(whole) * sign).into()),
            _ if digits.contains(['.', 'e']) => Number::from_f64(plain.parse().ok()?).map(Value::Number),
            // Python has no integer with a leading zero.
            _ => plain.parse().ok().filter(|&n: &i64| n == 0 || !digits.starts_with('0')).map(Value::from),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn splits_as_python_does() {
        assert_eq!(
            split(r#"h	a="x 'y'" b='\"' c=\  d="\"\n" e=f#g h"#).unwrap(),
            ["h", "a=x 'y'", r#"b=\""#, "c= ", r#"d="\n"#, "e=f"]
        );
        assert_eq!(split("a='b"), None);
    }

    #[test]
    fn anything_that_is_no_literal_stays_text() {
        assert_eq!(
            literal("{'a': [1, -2.5, (None, True,)], \"b\": 'it\\'s'} # c"),
            json!({"a": [1, -2.5, [null, true]], "b": "it's"})
        );
        for text in [
            "true",
            "yes # c",
            "007",
            "192.0.2.1",
            "{'a': true}",
            "{{ x }}",
            "[1",
            "1 2",
            "",
            &"[".repeat(100_000),
        ] {
            assert_eq!(literal(text), json!(text));
        }
    }
}
