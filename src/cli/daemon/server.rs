//! The daemon's HTTP server, and its bounds on connections.

use std::any::Any;
use std::io;
use std::net::TcpListener;

use actix_web::dev::{Extensions, Server};
use actix_web::{App, HttpServer};

use crate::http::{Api, ClientSocket, descriptor_limit};

const CONNECTIONS_GRACE_SECONDS: u64 = 1;

/// Clients get three quarters of the descriptors. The rest are for the stores, the brokers and the processor.
pub(crate) fn start(api: Api, listener: TcpListener) -> io::Result<Server> {
    let workers = std::thread::available_parallelism().map_or(1, usize::from);
    let server = HttpServer::new(move || App::new().service(api.scope("")))
        .workers(workers)
        .max_connections((descriptor_limit() / 4 * 3 / workers).max(1))
        .on_connect(prepare)
        .disable_signals()
        .shutdown_timeout(CONNECTIONS_GRACE_SECONDS);
    Ok(server.listen(listener)?.run())
}

fn prepare(connection: &dyn Any, data: &mut Extensions) {
    let Some(socket) = connection.downcast_ref::<actix_rt::net::TcpStream>() else { return };
    data.insert(ClientSocket::of(socket));
    let _ = socket.set_nodelay(true);
    // actix-web bounds slow senders but not slow readers, so the kernel is asked to drop those.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(socket, 120_000);
}
