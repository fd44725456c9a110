//! A TCP proxy that stands for a distant network.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Passes connections to the loopback port `from` on to `to`, and holds each byte for `delay` in each direction.
pub fn delay_traffic(from: u16, to: u16, delay: Duration) {
    let listener = TcpListener::bind(("127.0.0.1", from)).unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", to)) else { continue };
            carry(client.try_clone().unwrap(), server.try_clone().unwrap(), delay);
            carry(server, client, delay);
        }
    });
}

fn carry(mut source: TcpStream, mut target: TcpStream, delay: Duration) {
    let (sender, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    let _ = target.set_nodelay(true);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in in_flight {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = target.write_all(&bytes);
        }
        let _ = target.shutdown(Shutdown::Both);
    });
}
