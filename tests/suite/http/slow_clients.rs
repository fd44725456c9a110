//! Clients that leave, or do not read, use up neither descriptors nor memory.

use std::io::Read;
use std::net::TcpStream;

use crate::support::daemon::Daemon;
use crate::support::process::{Running, Sandbox, docfold};
use crate::support::updates::{doc, jsonl};
use crate::support::web::{Web, json};
use crate::support::{PATIENCE, eventually, free_ports, noise};

#[test]
fn waiting_clients_never_take_all_descriptors_and_free_theirs_by_leaving() {
    let (sandbox, [port]) = (Sandbox::new(), free_ports());
    let script = format!("ulimit -n 1024; exec {} serve --listen 127.0.0.1:{port} -- cat", docfold());
    let daemon =
        Running::start(std::process::Command::new("sh").args(["-c", &script]).current_dir(sandbox.path("")));
    let web = Web::new(format!("http://127.0.0.1:{port}"));
    eventually("it is ready", || web.is_ready().then_some(()));
    let id = web.submit("delay=999", "");
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", daemon.0.id())).unwrap().count();

    let clients = web.waiting_clients(&id, 1100);
    let newcomer = Web::new(web.base.clone());
    let refusal = json(newcomer.get(&format!("/v1/jobs/{id}?wait=1")), 429);
    assert!(refusal["detail"].as_str().unwrap().contains("limit on open files"));
    newcomer.submit("", "served");
    newcomer.await_jobs("succeeded", 1);

    drop(clients);
    eventually("the descriptors are free", || (descriptors() < 100).then_some(()));
    json(web.get(&format!("/v1/jobs/{id}?wait=0.01")), 200);
}

/// Opens connections that ask for `path`, and read no more than the start of the answer.
fn unread(web: &Web, path: &str, count: usize) -> Vec<TcpStream> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let mut clients: Vec<_> = (0..count).map(|_| web.raw(&request)).collect();
    for client in &mut clients {
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.read_exact(&mut [0; 12]).unwrap();
    }
    clients
}

#[test]
fn answers_that_nobody_reads_cannot_fill_the_memory() {
    let mut daemon = Daemon::started("-- cat");
    let (web, text) = (daemon.web(), noise(10_000).repeat(1000));
    json(web.post("/v1/documents", jsonl(&[doc("large", 1, &text)])), 200);
    json(web.post("/v1/documents", jsonl(&[doc("small", 1, "text")])), 200);
    let id = web.submit("", text.clone());
    web.finished(&id);

    let result = format!("/v1/jobs/{id}/result");
    let paths = ["/v1/documents?url=large", "/v1/documents/export", &result];
    let clients: Vec<_> = std::thread::scope(|scope| {
        paths.map(|path| scope.spawn(|| unread(&web, path, 40))).map(|thread| thread.join().unwrap()).into()
    });
    let peak_mb = daemon.status("VmHWM:") / 1024;
    assert!(peak_mb < 600, "1,200 MB of answers took {peak_mb} MB");
    assert_eq!(json(web.get("/v1/documents?url=small"), 200)["Text"], "text");
    drop(clients);
    assert!(web.result(&id) == text && json(web.get("/v1/documents?url=large"), 200)["Text"] == *text);
}
