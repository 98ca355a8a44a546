//! Seeded YAML, in the forms that people and tools write.

use fastrand::Rng;

const WORDS: &str = "a web-1 x.io/y true True TRUE tRUE yes No on OFF y N ~ null Null nULL 0 -0 +1 007 089 0644 0o17 0O17 \
    0x1F 0X1f -0x10 0x 0b101 -0b11 0b2 1_000 _1 1_ 1__0 1.0 1.20 -.5 +.5 .5 5. . ._5 .5_0 .5_ 1e3 1E+3 1e-7 1.5e300 1e999 1e 1.2.3 \
    10.0.0.1 9223372036854775807 9223372036854775808 -9223372036854775809 18446744073709551616 1234567.0 123456789012345678e1 \
    22:22 1:2:3.5 2001-12-14 2001-12-14T21:59:43.10Z 500m 1Gi 50% -x --flag=a a:b a#b a'b a\"b http://a/b $(A) é 日本 😀 = inf -inf \
    nan Infinity a*b a&b a!b a|b a>b a@b a`b a\\nb /a/* <<";
const PHRASES: [&str; 6] = ["two words", "a - b", "a\tb", "10\u{a0}km", "a  b", "x :y"];
const QUOTED: [&str; 16] = [
    "''",
    "'it''s'",
    "'a: b # c'",
    "'0644'",
    "\"yes\"",
    "\"\\t\\n\\\\\\\"\"",
    "\"\\x41\\u00e9\\U0001F600\"",
    "\"\\0\\a\\b\\e\\f\\r\\v\\ \\N\\_\\L\\P\"",
    "' lead and trail '",
    "\"[a, -]\"",
    "'\"x\"# y'",
    "\"{{ a }}\"",
    "'---'",
    "\"\u{a0}x\u{a0}\"",
    "\"a\\\n          b\"",
    "'a\n\n          b\n          c'",
];
const TAGGED: [&str; 14] = [
    "!!str 1",
    "!!str yes",
    "!!int '0x10'",
    "!!float 1",
    "!!float '1.5'",
    "!!bool 'yes'",
    "!!null ''",
    "!!binary aGVsbG8=",
    "!!binary \"w6k=\"",
    "!custom 12",
    "!int 12",
    "! 12",
    "!<tag:yaml.org,2002:str> 12",
    "!!timestamp 2001-12-14",
];
/// kubectl refuses a document with any of these.
const BROKEN: [&str; 9] =
    ["*nowhere", "\"open", "[a", "a: b: c", "@a", "!!int a", "!!binary a", "\"\\q\"", "{{ a }}"];

pub struct Writer {
    rng: Rng,
    /// Those that are complete, each with whether it is a map.
    anchors: Vec<(String, bool)>,
    pub may_break: bool,
}

impl Writer {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), anchors: Vec::new(), may_break: seed.is_multiple_of(10) }
    }

    fn pick(&mut self, items: &[&'static str]) -> &'static str {
        items[self.rng.usize(..items.len())]
    }

    fn word(&mut self) -> &'static str {
        self.pick(&Vec::from_iter(WORDS.split(' ')))
    }

    /// kubectl picks at random between two keys that are written differently and read alike.
    fn key(&mut self, number: usize) -> String {
        match (number, self.rng.u8(..4)) {
            (0, 0 | 1) => loop {
                let word = self.word();
                if !["~", "null", "Null", "<<", "9223372036854775808"].contains(&word) {
                    break word.into();
                }
            },
            (_, 0) => format!("'quoted {number}'"),
            _ => format!("k{}", self.rng.u8(..4)),
        }
    }

    fn scalar(&mut self) -> String {
        match self.rng.u8(..20) {
            0 if self.may_break => self.pick(&BROKEN).into(),
            1 => self.pick(&PHRASES).into(),
            2..=5 => self.pick(&QUOTED).into(),
            6 | 7 => self.pick(&TAGGED).into(),
            8 | 9 if !self.anchors.is_empty() => {
                format!("*{} ", self.anchors[self.rng.usize(..self.anchors.len())].0)
            }
            _ => self.word().into(),
        }
    }

    fn flow(&mut self, depth: usize) -> String {
        let (comma, last) =
            (self.pick(&[", ", ",", " , ", ",\n            ", ",\t"]), self.pick(&["", "", ",", " "]));
        let count = self.rng.usize(..4);
        let last = if count == 0 { "" } else { last };
        match self.rng.u8(..if depth > 3 { 1 } else { 4 }) {
            0 | 1 => self.scalar(),
            2 => {
                let mut items = Vec::from_iter((0..count).map(|_| self.flow(depth + 1)));
                if self.rng.u8(..6) == 0 {
                    return format!("[sh, -c, -{}]", self.pick(&["", ",a"]));
                }
                items.iter_mut().take(self.rng.usize(..8) / 7).for_each(|item| item.insert_str(0, "pair: "));
                format!("[{}{last}]", items.join(comma))
            }
            _ => {
                let pair = |number| match self.rng.u8(..8) {
                    0 => "alone".into(),
                    1 => format!("\"json\":{}", self.pick(&["1", "\"a\"", "[]"])),
                    _ => format!("{}: {}", self.key(number), self.flow(depth + 1)),
                };
                format!("{{{}{last}}}", Vec::from_iter((0..count).map(pair)).join(comma))
            }
        }
    }

    fn text_block(&mut self, indent: usize) -> String {
        let mut block =
            format!(" {}{}", self.pick(&["|", ">"]), self.pick(&["", "-", "+", "2", "-2", " # c", "# c"]));
        let margin = " ".repeat(indent + 2);
        block += &format!("\n{margin}first");
        for _ in 0..self.rng.usize(..4) {
            let line = self.pick(&[
                "",
                "  deeper",
                "a: b",
                "# no comment",
                "---",
                "end  ",
                "\ttab",
                "[a, -]",
                "\"x\"# y",
            ]);
            block += &format!("\n{}{line}", if line.is_empty() { "" } else { &margin });
        }
        block
    }

    /// What follows `key:` or `-`, whose column is `indent`.
    fn value(&mut self, indent: usize, depth: usize, is_item: bool) -> String {
        let anchor = (self.rng.u8(..5) == 0).then(|| format!("a{}", self.rng.u32(..)));
        let (choice, inner) = (self.rng.u8(..if depth > 3 { 8 } else { 12 }), indent + self.rng.usize(1..5));
        let text = match choice {
            0 => String::new(),
            1 => self.text_block(indent),
            2 => format!(" plain\n{}goes on", " ".repeat(inner)),
            3..=7 => {
                let value = self.flow(depth);
                let can_touch = value.ends_with([']', '}']) || value.starts_with(['"', '\'']);
                let comment = self.pick(&["", "", "  ", " # é", "\t# c", if can_touch { "# c" } else { "" }]);
                format!("{}{value}{comment}", if is_item { " " } else { self.pick(&[" ", " ", "   ", "\t"]) })
            }
            8 | 9 => {
                let column = if is_item || self.rng.bool() { inner } else { indent };
                let item = |_| format!("\n{}-{}", " ".repeat(column), self.value(column, depth + 1, true));
                (0..3).map(item).collect()
            }
            _ => self.map(inner, depth + 1),
        };
        match anchor.filter(|_| !text.trim_start().starts_with('*')) {
            Some(anchor) => {
                self.anchors.push((anchor.clone(), choice >= 10));
                format!(" &{anchor}{text}")
            }
            None => text,
        }
    }

    pub fn map(&mut self, indent: usize, depth: usize) -> String {
        let (mut text, margin) = (String::new(), " ".repeat(indent));
        for number in 0..self.rng.usize(1..5) {
            // Only a map with plain keys is merged.
            let maps = self.anchors.iter().filter(|(_, is_map)| *is_map).map(|(name, _)| format!("*{name}"));
            let maps = Vec::from_iter(maps.rev().take(1));
            text += &match self.rng.u8(..12) {
                0 => format!("\n{margin}<<: {{k0: base, k1: base}}"),
                1 => format!("\n{margin}<<: [{{k1: one}}, {{k1: two, k2: two}}]"),
                2 if !maps.is_empty() => {
                    format!("\n{margin}merged:\n{margin}  k0: own\n{margin}  <<: {}", maps[0])
                }
                3 => format!("\n{margin}? k3\n{margin}:{}", self.value(indent, depth, true)),
                4 => format!("\n\n# comment\n{margin}k2 :{}", self.value(indent, depth, false)),
                _ => format!("\n{margin}{}:{}", self.key(number), self.value(indent, depth, false)),
            };
        }
        text
    }

    /// A file with one object of this name, whose `spec` is anything.
    pub fn manifest(&mut self, name: &str) -> String {
        let start = self.pick(&[
            "",
            "",
            "---\n",
            "\u{feff}",
            "# c\n---\n\u{feff}",
            "# c\n--- # c\n",
            "---\n---\n",
            "\n---#\n",
        ]);
        let end = self.pick(&["", "\n", "\n", "\n---\n", "\n...\n", "\n\n\n"]);
        let spec = self.map(2, 0);
        let text = format!(
            "{start}apiVersion: test.example/v1\nkind: Sample\nmetadata: {{name: {name}}}\nspec:{spec}{end}"
        );
        if self.rng.u8(..5) == 0 { text.replace('\n', "\r\n") } else { text }
    }
}
