//! A relay on loopback that makes a server seem far away. TLS passes through it.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep, sleep_until};

use crate::lab::RUNTIME;

pub const ROUND_TRIP: Duration = Duration::from_millis(150);

/// Returns the relay's port. A new connection costs one more round trip, as TCP's handshake does.
pub fn relay_to(port: u16) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let own_port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move {
                sleep(ROUND_TRIP).await;
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
                [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                let (from_client, to_client) = client.into_split();
                let (from_server, to_server) = server.into_split();
                tokio::join!(delay(from_client, to_server), delay(from_server, to_client));
            });
        }
    });
    own_port
}

/// Each piece arrives half a round trip after it was sent, however many are on their way.
async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (sender, mut receiver) = unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now() + ROUND_TRIP / 2, buffer[..length].to_vec()));
        }
    };
    let write = async move {
        while let Some((due, bytes)) = receiver.recv().await {
            sleep_until(due).await;
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}
