//! Vaults for tests that run without Python. `sites/ansible.rs` holds these against the real `ansible-vault`.

use aes::cipher::{KeyIvInit, StreamCipher};
use ring::{hmac, pbkdf2};

pub const PASSWORD: &str = "open sesame";

pub fn encrypt(plain: impl AsRef<[u8]>) -> String {
    let salt: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
    let mut keys = [0; 80];
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        10_000.try_into().unwrap(),
        &salt,
        PASSWORD.as_bytes(),
        &mut keys,
    );
    let padding = 16 - plain.as_ref().len() % 16;
    let mut bytes = [plain.as_ref(), &vec![padding as u8; padding]].concat();
    ctr::Ctr128BE::<aes::Aes256>::new_from_slices(&keys[..32], &keys[64..])
        .unwrap()
        .apply_keystream(&mut bytes);
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &keys[32..64]), &bytes);
    let body = hex::encode([&salt[..], tag.as_ref(), &bytes].map(hex::encode).join("\n"));
    let lines = body.as_bytes().chunks(80).map(|line| format!("{}\n", str::from_utf8(line).unwrap()));
    format!("$ANSIBLE_VAULT;1.1;AES256\n{}", String::from_iter(lines))
}

/// What follows the colon of a key in YAML.
pub fn encrypt_string(plain: &str) -> String {
    format!(
        "!vault |\n{}",
        String::from_iter(encrypt(plain).lines().map(|line| format!("          {line}\n")))
    )
}
