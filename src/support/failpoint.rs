//! Named points where a test injects a fault through the `FAILPOINTS` variable.
//! Without the `failpoints` feature they compile to nothing.

/// Whether a test asked for an error here, with the `return` action. `return(kill)` ends the
/// process as a crash would, and `return(freeze)` stops it until it is sent SIGCONT.
#[cfg(feature = "failpoints")]
pub(crate) fn hit(name: &str) -> bool {
    use rustix::process::{Signal, getpid, kill_process};

    static SETUP: std::sync::Once = std::sync::Once::new();
    SETUP.call_once(|| std::mem::forget(fail::FailScenario::setup()));
    let signal = match fail::eval(name, |argument| argument) {
        None => return false,
        Some(Some(action)) if action == "kill" => Signal::KILL,
        Some(Some(action)) if action == "freeze" => Signal::STOP,
        Some(_) => return true,
    };
    let _ = kill_process(getpid(), signal);
    // The signal may land on another thread first; this one must not run ahead of it.
    std::thread::sleep(std::time::Duration::from_millis(100));
    false
}

#[cfg(not(feature = "failpoints"))]
pub(crate) fn hit(_name: &str) -> bool {
    false
}
