//! Ansible Vault: decrypting a whole file or a `!vault` value, in memory.

use std::collections::BTreeMap;
use std::io::Read;
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use aes::cipher::{KeyIvInit, StreamCipher};
use ring::{hmac, pbkdf2};

use super::{file, text};

const HEADER: &str = "$ANSIBLE_VAULT;";
const CREDENTIAL: &str = "nodestrap-vault-password";
/// Root can read the service's credentials here, so `plan` on a node needs no flag.
const SERVICE_CREDENTIALS: &str = "/run/credentials/nodestrap.service";
const ROUNDS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();
/// Deriving each one's key takes milliseconds.
const VAULT_LIMIT: usize = 1000;
const MAX_PASSWORD_BYTES: usize = 64 << 10;
const DAMAGED: &str = "the vault is damaged or cut short; restore it from Git";

pub fn is_vault(text: &str) -> bool {
    text.trim_start().starts_with(HEADER)
}

/// Whether the text is a vault, or has a `!vault` value.
pub fn is_in(text: &str) -> bool {
    is_vault(text) || (text.contains("!vault") && text.contains(HEADER))
}

/// It is read only when a vault is needed.
#[derive(Clone)]
pub struct PasswordFile {
    path: PathBuf,
    /// A pipe gives its content only once, so that is kept.
    piped: Arc<OnceLock<Result<Vec<u8>, String>>>,
}

impl PasswordFile {
    /// The files of the flag, or else Ansible's variable, or else the systemd credential.
    pub fn choose(flags: &[PathBuf]) -> Vec<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let credential = || {
            // In another unit, the variable names that unit's own credentials.
            let folders = variable("CREDENTIALS_DIRECTORY").into_iter().chain([SERVICE_CREDENTIALS.into()]);
            folders.map(|folder| folder.join(CREDENTIAL)).find(|path| path.exists())
        };
        let paths = match flags {
            [] => Vec::from_iter(variable("ANSIBLE_VAULT_PASSWORD_FILE").or_else(credential)),
            flags => flags.into(),
        };
        paths.into_iter().map(|path| Self { path, piped: Arc::default() }).collect()
    }

    fn read(&self) -> Result<Vec<u8>, String> {
        let read = || {
            read_password(&self.path)
                .map_err(|cause| format!("the vault's password in {}: {cause}", self.path.display()))
        };
        if self.path.is_file() || !self.path.exists() { read() } else { self.piped.get_or_init(read).clone() }
    }
}

fn read_password(path: &Path) -> std::io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let is_executable = file.metadata()?.permissions().mode() & 0o111 != 0;
    let mut bytes = Vec::new();
    file.take(MAX_PASSWORD_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let cause = match bytes.trim_ascii() {
        [] => "the file is empty".into(),
        _ if bytes.len() > MAX_PASSWORD_BYTES => {
            format!("it is larger than the limit of {MAX_PASSWORD_BYTES} bytes")
        }
        [b'#', b'!', ..] if is_executable => {
            "it is a script, and none is run; pipe its output to /dev/stdin".into()
        }
        _ => return Ok(bytes),
    };
    Err(std::io::Error::other(cause))
}

/// Decrypts the vaults of one configuration.
#[derive(Default)]
pub struct Vault {
    files: Vec<PasswordFile>,
    passwords: OnceLock<Result<Vec<Vec<u8>>, String>>,
    /// By the text of the vault.
    decrypted: Mutex<BTreeMap<String, Arc<str>>>,
}

impl Vault {
    pub fn new(files: &[PasswordFile]) -> Self {
        Self { files: files.into(), ..Self::default() }
    }

    /// The error quotes nothing of the vault.
    pub fn decrypt(&self, vault: &str) -> Result<Arc<str>, String> {
        let mut decrypted = self.decrypted.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plain) = decrypted.get(vault) {
            return Ok(plain.clone());
        }
        if decrypted.len() == VAULT_LIMIT {
            return Err(format!(
                "here the vaults in use pass the limit of {VAULT_LIMIT}; encrypt whole files"
            ));
        }
        let envelope = Envelope::parse(vault)?;
        let bytes =
            self.passwords()?.iter().find_map(|password| envelope.open(password)).ok_or_else(|| {
                let files = text::some_of(self.files.iter().map(|file| file.path.display()), ", ");
                format!("the password in {files} does not fit this vault, or the vault is damaged")
            })?;
        let plain =
            file::decode(&bytes).map_err(|_| "the vault's content is not UTF-8 text; store it as base64")?;
        Ok(decrypted.entry(vault.into()).or_insert(plain.into()).clone())
    }

    fn passwords(&self) -> Result<&Vec<Vec<u8>>, String> {
        if self.files.is_empty() {
            return Err(format!(
                "it is encrypted with ansible-vault; give --vault-password-file, or the systemd credential {CREDENTIAL}"
            ));
        }
        let read = || {
            let mut passwords = Vec::new();
            for file in &self.files {
                let bytes = file.read()?;
                // Ansible takes a byte order mark for a part of the password. The vault may have been made with or without it.
                passwords.push(bytes.trim_ascii().to_vec());
                passwords.extend(file::decode(&bytes).map(|text| text.trim_ascii().into()));
            }
            passwords.dedup();
            Ok(passwords)
        };
        self.passwords.get_or_init(read).as_ref().map_err(String::clone)
    }
}

struct Envelope {
    salt: Vec<u8>,
    hmac: Vec<u8>,
    cipher_text: Vec<u8>,
}

impl Envelope {
    /// After the header come three lines of hex digits, which are written in hex once more.
    fn parse(vault: &str) -> Result<Self, &'static str> {
        let vault = vault.trim_start();
        let (header, body) = vault.split_once(['\r', '\n']).unwrap_or((vault, ""));
        // In a YAML value without `|`, the line ends have become spaces.
        let (header, body) =
            header.split_once(' ').filter(|_| body.trim().is_empty()).unwrap_or((header, body));
        let fields = header.strip_prefix(HEADER).ok_or("a vault must start with $ANSIBLE_VAULT")?;
        if !matches!(
            Vec::from_iter(fields.split(';').map(str::trim)).as_slice(),
            ["1.1" | "1.2", "AES256", ..]
        ) {
            return Err("only vaults of the formats 1.1 and 1.2 with AES256 are read");
        }
        let lines = hex::decode(String::from_iter(body.split_whitespace())).map_err(|_| DAMAGED)?;
        let parts = lines.split(|byte| *byte == b'\n').map(hex::decode).collect::<Result<Vec<_>, _>>();
        let [salt, hmac, cipher_text] = parts.ok().and_then(|parts| parts.try_into().ok()).ok_or(DAMAGED)?;
        let envelope = Self { salt, hmac, cipher_text };
        let is_whole = !envelope.cipher_text.is_empty() && envelope.cipher_text.len().is_multiple_of(16);
        is_whole.then_some(envelope).ok_or(DAMAGED)
    }

    fn open(&self, password: &[u8]) -> Option<Vec<u8>> {
        let mut keys = [0; 80];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, &self.salt, password, &mut keys);
        let (cipher_key, rest) = keys.split_at(32);
        let (hmac_key, counter) = rest.split_at(32);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, hmac_key), &self.cipher_text, &self.hmac).ok()?;
        let mut bytes = self.cipher_text.clone();
        ctr::Ctr128BE::<aes::Aes256>::new_from_slices(cipher_key, counter).ok()?.apply_keystream(&mut bytes);
        // The last byte says how many are padding.
        bytes.truncate(bytes.len().checked_sub((*bytes.last()?).into())?);
        Some(bytes)
    }
}
