//! An HTTP service that a test steers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
}

/// Starts a service that handles requests in parallel, and returns its URL. `answer` gives the status, which
/// more header lines may follow. It runs to its end even if the caller has hung up.
pub fn service<T: ToString>(answer: impl Fn(Request) -> T + Send + Sync + 'static) -> String {
    service_with_bodies(move |request| Some((answer(request).to_string(), String::new())))
}

/// As `service`, where `answer` gives a body too, or `None` to hang up.
pub fn service_with_bodies(
    answer: impl Fn(Request) -> Option<(String, String)> + Send + Sync + 'static,
) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let (status, body) = answer(read(&stream)?)?;
                let answer = format!(
                    "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                stream.write_all(answer.as_bytes()).ok()
            });
        }
    });
    url
}

fn read(stream: &TcpStream) -> Option<Request> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: String::from_utf8(body).ok()? })
}
