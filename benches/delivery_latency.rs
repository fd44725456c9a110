//! Measures the time from sending an update over HTTP until an idle queue's processor has the page.
//!
//! `cargo bench --bench delivery_latency`. To compare with another build, name its binary in
//! `DOCFOLD_BASELINE`. The two then take turns.

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use support::process::{Running, Sandbox, docfold};
use support::service::service;
use support::web::Web;
use support::{eventually, free_ports};

const UPDATES: usize = 1000;
/// Long enough for the daemon to be idle again.
const PAUSE: Duration = Duration::from_millis(15);

fn main() {
    let (arrived, arrivals) = mpsc::channel();
    let processor = service(move |_| arrived.send(Instant::now()).map_or(500, |()| 200));
    let mut contenders = Vec::new();
    for binary in [docfold()].into_iter().chain(std::env::var("DOCFOLD_BASELINE")) {
        let (sandbox, [port]) = (Sandbox::new(), free_ports());
        let options = format!(
            "serve --log warn --listen 127.0.0.1:{port} --change-jobs text --processor-url {processor} --data"
        );
        let daemon = Running::start(Command::new(&binary).args(options.split(' ')).arg(sandbox.path("data")));
        let web = Web::new(format!("http://127.0.0.1:{port}"));
        eventually("it is ready", || web.is_ready().then_some(()));
        contenders.push((binary, web, Vec::new(), daemon, sandbox));
    }
    for number in 0..UPDATES {
        for (_, web, times, ..) in &mut contenders {
            let (text, sent) = (support::noise(2000), Instant::now());
            web.put(&format!("https://example.com/{number}"), 1, Some(&text));
            times.push(arrivals.recv().unwrap() - sent);
            std::thread::sleep(PAUSE);
        }
    }
    for (binary, _, times, ..) in &mut contenders {
        times.sort_unstable();
        println!(
            "{binary}: median {:.2?}, 99th percentile {:.2?}",
            times[UPDATES / 2],
            times[UPDATES * 99 / 100]
        );
    }
}
