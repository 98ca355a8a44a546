//! Helm's post-renderer, through which the agent sees a rendering and changes it.
//!
//! Helm starts our own binary. That only relays between Helm and a socket of the agent, so no patch is written to disk.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::thread;

/// It is followed by the socket's path.
const ARGUMENT: &str = "--post-render=";
const PLUGIN: &str = "nodestrap";
/// It ends a whole answer. Helm would delete the objects that a truncated one lacks.
const END: &[u8] = b"\0";
const LIMIT_MIB: u64 = 16;

/// Turns one stream of YAML into another. It may block.
pub type Rewrite = Arc<dyn Fn(&str) -> Result<String, String> + Send + Sync>;

pub struct PostRenderer {
    listener: UnixListener,
    /// For Helm's command line.
    pub flags: [String; 2],
}

impl PostRenderer {
    /// `folder` is private, and is Helm's data folder. Helm 3 takes a program, and Helm 4 a plugin.
    pub fn listen(folder: &Path, is_plugin: bool) -> io::Result<Self> {
        // This is still our binary after the package has been upgraded.
        let program = format!("/proc/{}/exe", std::process::id());
        let plugin = json!({
            "apiVersion": "v1", "type": "postrenderer/v1", "name": PLUGIN, "version": "1.0.0", "runtime": "subprocess",
            "runtimeConfig": { "platformCommand": [{ "command": program }] },
        });
        let plugin_folder = folder.join("plugins").join(PLUGIN);
        if is_plugin {
            std::fs::create_dir_all(&plugin_folder)?;
            std::fs::write(plugin_folder.join("plugin.yaml"), plugin.to_string())?;
        }
        let socket = folder.join("socket");
        let flags = [
            format!("--post-renderer={}", if is_plugin { PLUGIN } else { &program }),
            format!("--post-renderer-args={ARGUMENT}{}", socket.display()),
        ];
        Ok(Self { listener: UnixListener::bind(socket)?, flags })
    }

    /// Waits for Helm's rendering. Helm then waits for an answer on the stream.
    pub async fn receive(&self) -> io::Result<(String, UnixStream)> {
        let (mut stream, _) = self.listener.accept().await?;
        let mut rendering = String::new();
        let limit = LIMIT_MIB << 20;
        if (&mut stream).take(limit + 1).read_to_string(&mut rendering).await? as u64 > limit {
            return Err(io::Error::other(format!("it is larger than the limit of {LIMIT_MIB} MiB")));
        }
        Ok((rendering, stream))
    }

    pub async fn serve(&self, rewrite: Rewrite) -> io::Result<()> {
        let (rendering, mut stream) = self.receive().await?;
        let answer = thread::large_in_background(move || rewrite(&rendering))
            .await
            .ok_or(io::ErrorKind::Interrupted)?;
        stream.write_all(answer.map_err(io::Error::other)?.as_bytes()).await?;
        stream.write_all(END).await
    }
}

/// If Helm has started this process as its post-renderer, it does that job and returns the exit code.
pub fn relay() -> Option<ExitCode> {
    let argument = std::env::args_os().nth(1)?;
    let socket = argument.to_str()?.strip_prefix(ARGUMENT)?;
    let exchange = || {
        let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
        io::copy(&mut io::stdin(), &mut stream)?;
        stream.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer)?;
        let mut output = io::stdout();
        output.write_all(answer.strip_suffix(END).ok_or(io::ErrorKind::UnexpectedEof)?)?;
        output.flush()
    };
    Some(exchange().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
