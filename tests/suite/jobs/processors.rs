//! The command and HTTP processors.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use docfold::jobs::{Id, MemoryStorage, NewJob, Processor, Queue, Scheduler, Status};
use docfold::processors::{CommandProcessor, HttpProcessor};

use crate::support::daemon::Daemon;
use crate::support::jobs::{succeeded, with_default};
use crate::support::process::{Running, Sandbox, docfold, is_alive};
use crate::support::web::Web;
use crate::support::{eventually, free_ports};

async fn start(processor: impl Processor) -> Scheduler {
    Scheduler::new(processor, 1, MemoryStorage::new()).await.unwrap()
}

async fn shell(script: &str) -> Scheduler {
    start(CommandProcessor::new("sh").args(["-c", script])).await
}

async fn run(scheduler: &Scheduler, payload: impl Into<Vec<u8>>) -> Status {
    scheduler.wait(scheduler.queue(payload.into()).await.unwrap()).await.unwrap().unwrap()
}

async fn outage(scheduler: &Scheduler) -> String {
    loop {
        match scheduler.stats().await.unwrap().unavailable {
            Some(reason) => return reason,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

#[tokio::test]
async fn ten_mebibytes_pass_through_cat_while_standard_error_floods() {
    let payload: Vec<u8> = (0..10 << 20).map(|n: u32| (n % 251) as u8).collect();
    assert!(run(&shell("yes >&2 & cat").await, payload.clone()).await == Status::Succeeded(payload.into()));
}

#[tokio::test]
async fn no_command_hangs_its_worker() {
    let failed = |status, part| {
        assert!(matches!(&status, Status::Failed(error) if error.ends_with(part)), "{status:?}")
    };
    assert_eq!(
        run(&shell("echo unread").await, vec![0; 5 << 20]).await,
        Status::Succeeded("unread\n".into())
    );
    assert_eq!(run(&shell("sleep 999 & echo held").await, "").await, Status::Succeeded("held\n".into()));
    failed(run(&shell("yes").await, "").await, "(max-result-size)");
    failed(run(&shell("seq 99999 >&2; exit 1").await, "").await, "99998\n99999");
    failed(run(&shell("exit 7").await, "").await, "exit status: 7");
}

#[tokio::test]
async fn a_command_killed_by_a_signal_runs_again() {
    let scheduler = shell("[ $DOCFOLD_JOB_ATTEMPT = 2 ] || kill -9 $$; printf $DOCFOLD_JOB_ID").await;
    let id = scheduler.queue("").await.unwrap();
    assert_eq!(scheduler.wait(id).await, succeeded(&id.to_string()));
}

#[tokio::test]
async fn exit_75_is_tried_again_and_exit_137_is_a_crash() {
    for (status, error) in
        [(75, "it failed 2 times (max-attempts)"), (137, "it crashed 3 times (max-crashes)")]
    {
        let processor = CommandProcessor::new("sh").args(["-c", &format!("exit {status}")]);
        let builder = with_default(Queue::new().processor(processor, 1).max_attempts(2));
        let scheduler = builder.start(MemoryStorage::new()).await.unwrap();
        assert_eq!(run(&scheduler, "").await, Status::Failed(format!("{error}: exit status: {status}")));
    }
}

#[tokio::test]
async fn cancel_timeout_and_drain_leave_no_process_behind() {
    for ending in ["cancel", "timeout", "drain"] {
        let sandbox = Sandbox::new();
        let file = sandbox.path("pids").display().to_string();
        let scheduler =
            shell(&format!("sleep 999 & a=$!; setsid sleep 999 & echo $$ $a $! > {file}; wait")).await;
        let timeout = Duration::from_secs(if ending == "timeout" { 2 } else { 999 });
        let id: Id = scheduler.submit(NewJob::new("").timeout(timeout)).await.unwrap().id;
        let pids =
            eventually("it has started", || Some(sandbox.read("pids")).filter(|pids| pids.ends_with('\n')));
        match ending {
            "cancel" => drop(scheduler.cancel(id).await.unwrap()),
            "drain" => assert_eq!(scheduler.drain(Duration::ZERO).await, Ok(1)),
            _ => {}
        }
        eventually("all three are gone", || (!pids.split_whitespace().any(is_alive)).then_some(()));
    }
}

#[tokio::test]
async fn a_missing_executable_holds_jobs_back_until_it_appears() {
    let sandbox = Sandbox::new();
    let processor = CommandProcessor::new(sandbox.path("late"));
    assert!(processor.check().is_err());
    let scheduler = start(processor).await;
    let id = scheduler.queue("").await.unwrap();
    assert!(outage(&scheduler).await.contains("late: No such file"));
    sandbox.write("late", "#!/bin/sh\nprintf here");
    std::fs::set_permissions(sandbox.path("late"), PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(scheduler.wait(id).await, succeeded("here"));
}

/// Answers a first attempt with the status that the payload names, and a later one with 200.
async fn service(request: HttpRequest, payload: String) -> HttpResponse {
    if payload == "hang" {
        std::future::pending::<()>().await;
    }
    let first = request.headers().get("docfold-job-attempt").unwrap() == "1";
    HttpResponse::build(if first { payload.parse().unwrap() } else { actix_web::http::StatusCode::OK })
        .body(format!("first: {first}"))
}

#[actix::test]
async fn a_service_decides_by_its_status() {
    let [port] = free_ports();
    let scheduler =
        start(HttpProcessor::new(&format!("http://user:secret@127.0.0.1:{port}/")).await.unwrap()).await;
    let early = scheduler.queue("201").await.unwrap();
    let reason = outage(&scheduler).await;
    assert!(reason.contains("refused") && !reason.contains("secret"), "{reason}");
    let server =
        HttpServer::new(|| App::new().default_service(web::to(service))).workers(1).disable_signals();
    actix::spawn(server.bind(("127.0.0.1", port)).unwrap().run());
    assert_eq!(scheduler.wait(early).await, succeeded("first: false"));

    scheduler.submit(NewJob::new("hang").timeout(Duration::from_millis(50))).await.unwrap();
    assert_eq!(run(&scheduler, "201").await, Status::Succeeded("first: true".into()));
    assert_eq!(
        run(&scheduler, "422").await,
        Status::Failed("HTTP 422 Unprocessable Entity: first: true".into())
    );
    for passing in ["408", "429", "500", "503"] {
        assert_eq!(run(&scheduler, passing).await, Status::Succeeded("first: false".into()));
    }
}

/// Starts a service that answers with the status that the payload names, or drops the connection.
fn unreliable_service() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = Vec::new();
            BufReader::new(&stream).read_until(b'!', &mut request).unwrap();
            let request = String::from_utf8(request).unwrap();
            if let Ok(status) = request.rsplit('\n').next().unwrap().trim_end_matches('!').parse::<u16>() {
                write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
                    .unwrap();
            }
        }
    });
    url
}

#[tokio::test]
async fn each_fault_of_a_service_is_the_jobs_or_the_processors() {
    let url = unreliable_service();
    let of_the_job = ["500", "501", "507", "dropped"].map(|answer| (answer, "(max-attempts)"));
    let of_the_processor =
        ["302", "408", "429", "502", "503", "504"].map(|answer| (answer, "(max-unavailable)"));
    for (answer, limit) in of_the_job.into_iter().chain(of_the_processor) {
        let builder = with_default(
            Queue::new()
                .processor(HttpProcessor::new(&url).await.unwrap(), 1)
                .max_attempts(1)
                .max_unavailable(1),
        );
        let scheduler = builder.start(MemoryStorage::new()).await.unwrap();
        let status = run(&scheduler, format!("{answer}!")).await;
        assert!(matches!(&status, Status::Failed(error) if error.contains(limit)), "{answer}: {status:?}");
    }
}

#[test]
fn final_failures_are_logged_and_a_flood_of_them_is_sampled() {
    let mut daemon = Daemon::started("-- false");
    let web = daemon.web();
    let ids: Vec<String> = (0..60).map(|_| web.submit("", "")).collect();
    web.await_jobs("failed", 60);
    daemon.logs("further failures of jobs");
    let log = daemon.log();
    assert!(log.contains(&ids[0]) && log.contains("exit status: 1"));
    assert!(log.matches("a job has failed").count() < 60);
}

#[test]
#[ignore = "needs a PID namespace"]
fn as_process_1_the_daemon_leaves_no_zombie() {
    let sandbox = Sandbox::new();
    let [port] = free_ports();
    let serve = format!("serve --listen 127.0.0.1:{port} -- sh -c");
    let mut unshare = std::process::Command::new("unshare");
    unshare.args(["-rpf", "--mount-proc", "--kill-child", &docfold()]).args(serve.split(' '));
    let outer =
        Running::start(unshare.arg("sleep 999 & sleep 999 & echo done").current_dir(sandbox.path("")));
    let web = Web::new(format!("http://127.0.0.1:{port}"));
    eventually("it is ready", || web.is_ready().then_some(()));
    for _ in 0..20 {
        assert_eq!(web.result(&web.submit("", "")), "done\n");
    }
    let children = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let daemon = children(&outer.0.id().to_string());
    eventually("its orphans are collected", || children(daemon.trim()).is_empty().then_some(()));
}
