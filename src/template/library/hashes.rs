//! Filters that give a digest, a UUID or the hash of a password.

use base64::Engine;
use base64::alphabet::{BCRYPT, CRYPT};
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use minijinja::{State, Value};
use ring::digest;

use super::arguments::{bind, given, integer_or, text, text_or};
use super::python;
use super::table::Table;
use crate::template::failure::{Result, refuse};

pub const FILTERS: Table = &[
    ("hash", hash),
    ("checksum", hash),
    ("sha1", hash),
    ("to_uuid", to_uuid),
    ("password_hash", password_hash),
];

const ANSIBLE_NAMESPACE: &str = "361e6d51-faec-444a-9079-341386da8e2e";
/// Each round hashes the whole password.
const MAX_PASSWORD_BYTES: usize = 4096;

fn hash(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, kind] = bind(args, ["value", "hashtype?"])?;
    let algorithm = match text_or(&kind, "sha1")? {
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        _ => return Err(refuse("only sha1, sha256, sha384 and sha512 are offered")),
    };
    Ok(hex::encode(digest::digest(algorithm, python::str(&value)?.as_bytes())).into())
}

/// A UUID of version 5.
fn to_uuid(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, namespace] = bind(args, ["value", "namespace?"])?;
    let digits = text_or(&namespace, ANSIBLE_NAMESPACE)?.replace(['-', '{', '}'], "");
    let namespace = hex::decode(digits).ok().filter(|bytes| bytes.len() == 16);
    let namespace = namespace.ok_or_else(|| refuse("the namespace is no UUID"))?;
    let content = [namespace, python::str(&value)?.into()].concat();
    let digest = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &content);
    let mut uuid = String::new();
    for (at, byte) in digest.as_ref().iter().take(16).enumerate() {
        uuid.push_str(if [4, 6, 8, 10].contains(&at) { "-" } else { "" });
        uuid.push_str(&hex::encode([match at {
            6 => byte & 0x0f | 0x50,
            8 => byte & 0x3f | 0x80,
            _ => *byte,
        }]));
    }
    Ok(uuid.into())
}

fn password_hash(state: &mut State, args: &[Value]) -> Result<Value> {
    let [value, kind, salt, _, rounds, ident] =
        bind(args, ["value", "hashtype?", "salt?", "salt_size?", "rounds?", "ident?"])?;
    let password = text(&value)?;
    if password.len() > MAX_PASSWORD_BYTES || password.contains('\0') {
        return Err(refuse(format!("a password has at most {MAX_PASSWORD_BYTES} bytes, and no null byte")));
    }
    let salt = given(&salt).filter(|salt| salt.is_true()).map(text).transpose()?;
    let salt = salt.ok_or_else(|| refuse("give a salt, or each rendering would have another hash"))?;
    let rounds_or = |default| {
        u32::try_from(integer_or(&rounds, default)?).map_err(|_| refuse("the rounds are out of range"))
    };
    match text_or(&kind, "sha512")? {
        "sha512" | "sha512_crypt" => sha_crypt(state, password, salt, rounds_or(656_000)?, true),
        "sha256" | "sha256_crypt" => sha_crypt(state, password, salt, rounds_or(535_000)?, false),
        "bcrypt" | "blowfish" => bcrypt(state, password, salt, rounds_or(12)?, text_or(&ident, "2b")?),
        _ => Err(refuse("only sha512, sha256 and bcrypt are offered")),
    }
}

/// The crate writes the text form only for a salt that it has encoded itself.
fn sha_crypt(state: &State, password: &str, salt: &str, rounds: u32, is_512: bool) -> Result<Value> {
    if salt.len() > 16 || !salt.chars().all(|c| CRYPT.as_str().contains(c)) {
        return Err(refuse("the salt may have at most 16 letters, digits, '.' and '/'"));
    }
    let params = sha_crypt::Params::new(rounds).map_err(|_| refuse("the rounds are out of range"))?;
    state.consume_fuel(u64::from(rounds) * (1 + password.len() as u64 / 64) / 4)?;
    let digest = match is_512 {
        true => sha_crypt::sha512_crypt(password.as_bytes(), salt.as_bytes(), params).to_vec(),
        false => sha_crypt::sha256_crypt(password.as_bytes(), salt.as_bytes(), params).to_vec(),
    };
    // The bytes are written in threes, one from each third of the digest. The one or two that are left come last.
    let third = digest.len() / 3;
    let three = |at: usize| {
        let mut positions = vec![at, at + third, at + 2 * third];
        positions.rotate_left(if is_512 { at % 3 } else { (3 - at % 3) % 3 });
        positions
    };
    let mut encoded = String::new();
    for positions in (0..third).map(three).chain([(3 * third..digest.len()).rev().collect()]) {
        let bytes = positions.iter().filter_map(|&at| digest.get(at));
        let bits = bytes.fold(0, |bits, &byte| bits << 8 | usize::from(byte));
        encoded
            .extend((0..=positions.len()).filter_map(|at| CRYPT.as_str().chars().nth(bits >> (6 * at) & 63)));
    }
    let is_default = rounds == sha_crypt::Params::RECOMMENDED_ROUNDS;
    let rounds = if is_default { String::new() } else { format!("rounds={rounds}$") };
    Ok(format!("${}${rounds}{salt}${encoded}", if is_512 { 6 } else { 5 }).into())
}

fn bcrypt(state: &State, password: &str, salt: &str, cost: u32, ident: &str) -> Result<Value> {
    const BASE64: GeneralPurpose = GeneralPurpose::new(&BCRYPT, NO_PAD.with_decode_allow_trailing_bits(true));
    let salt = BASE64.decode(salt).ok().and_then(|bytes| bytes.try_into().ok());
    let salt = salt.ok_or_else(|| refuse("the salt must have 22 letters, digits, '.' and '/'"))?;
    let version = match ident {
        "2a" => bcrypt::Version::TwoA,
        "2b" => bcrypt::Version::TwoB,
        "2y" => bcrypt::Version::TwoY,
        _ => return Err(refuse("ident must be 2a, 2b or 2y")),
    };
    state.consume_fuel(32 << cost.min(32))?;
    let hash =
        bcrypt::hash_with_salt(password, cost, salt).map_err(|_| refuse("the rounds are out of range"))?;
    Ok(hash.format_for_version(version).into())
}
