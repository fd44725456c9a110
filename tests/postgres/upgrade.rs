//! A node of format 1 beside a newer one, on one database.

use docfold::jobs::{JobState, Queue, Scheduler};

use crate::support::daemon::Daemon;
use crate::support::jobs::{Place, state};
use crate::support::postgres::{POSTGRES, execute};
use crate::support::process::Running;
use crate::support::queues_suite::all_events;
use crate::support::web::Web;
use crate::support::{eventually, free_ports};

#[tokio::test]
async fn a_session_that_knows_no_queues_can_change_only_the_jobs_of_default() {
    let database = POSTGRES.database();
    let scheduler =
        Scheduler::builder().with_queue("embed", Queue::new()).start(database.open().await).await.unwrap();
    let (plain, named) =
        (scheduler.queue("").await.unwrap(), scheduler.in_queue("embed").unwrap().queue("").await.unwrap());
    let finish = |id| {
        execute(
            &database.0,
            &format!("UPDATE docfold_jobs SET status = 'succeeded', finished_at = 1 WHERE id = '{id}'"),
        )
    };
    assert!(finish(named).unwrap_err().as_db_error().unwrap().message().contains("upgrade docfold"));
    finish(plain).unwrap();
    assert_eq!(state(&scheduler, named).await, JobState::Queued);
    assert_eq!(all_events(&scheduler, None).await.0[0].id, plain);
}

#[test]
#[ignore = "needs DOCFOLD_TEST_RELEASED, the binary of format 1"]
fn a_released_node_goes_on_with_default_and_never_takes_another_queues_job() {
    let (url, [port]) = (POSTGRES.database().0, free_ports());
    let mut new = Daemon::new(&format!("--jobs-database {url} --config config.toml"));
    let mut released = std::process::Command::new(std::env::var("DOCFOLD_TEST_RELEASED").unwrap());
    released.args(["serve", "--jobs-database", &url, "--listen", &format!("127.0.0.1:{port}"), "--data"]);
    released.arg(new.sandbox.path("old")).args(["--", "echo", "old"]);
    let _old = Running::start(released.stderr(std::fs::File::create(new.sandbox.path("old.log")).unwrap()));
    let old = Web::new(format!("http://127.0.0.1:{port}"));
    eventually("the released node is ready", || old.is_ready().then_some(()));
    let before = old.submit("", "");
    assert_eq!(old.result(&before), "old\n");

    new.sandbox.write("config.toml", "[queues.embed]\ncommand = ['echo', 'new']\nrate = '10/s'");
    new.start();
    let web = new.web();
    let during = web.submit("", "");
    assert_eq!((web.result(&before), web.result(&during)), ("old\n".into(), "old\n".into()));
    let named: Vec<_> = (0..30).map(|_| web.submit("queue=embed", "")).collect();
    let after = old.submit("", "");
    assert!(named.iter().all(|id| web.result(id) == "new\n"));
    assert!(new.sandbox.read("old.log").contains("too old for the jobs of a named queue"));
    assert_eq!(old.result(&after), "old\n");
    assert_eq!(
        (&web.stats()["jobs"]["succeeded"], &web.stats()["queues"]["embed"]["succeeded"]),
        (&3.into(), &30.into())
    );
}
