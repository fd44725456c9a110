//! Standard error: logs, notes and the progress bar.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing_subscriber::EnvFilter;

use crate::cli::Usage;
use crate::cli::settings::{LogFormat, LogSettings};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Standard error, with the progress bar out of the way. A log that nobody reads is no failure.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = BARS.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn note(message: impl Display) {
    let _ = Stderr.write_all(format!("{message}\n").as_bytes());
}

/// A daemon's lines carry their time; a short command's do not.
pub(crate) fn start_logs(settings: &LogSettings, daemon: bool) -> Result<(), Usage> {
    // The engine logs an error whenever a stop ends a compaction. Its real errors reach the log through ours.
    let quiet_engine = if settings.log.contains("lsm_tree") { "" } else { ",lsm_tree=off" };
    let filter = EnvFilter::try_new(format!("{}{quiet_engine}", settings.log))
        .map_err(|error| Usage(format!("log: {error}")))?;
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Stderr);
    match (settings.log_format, daemon) {
        (LogFormat::Json, _) => logs.json().flatten_event(true).init(),
        (LogFormat::Text, true) => logs.with_ansi(colour).with_target(false).init(),
        (LogFormat::Text, false) => logs.with_ansi(colour).with_target(false).without_time().init(),
    }
    // Both engines panic on some damaged files. That is caught, and reported as the damage that it is.
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(place) if place.file().contains("/sled-0.") => tracing::error!(target: "sled", "{panic}"),
        Some(place) if place.file().contains("/lsm-tree-3.") => {
            tracing::error!(target: "lsm_tree", "{panic}")
        }
        _ => usual(panic),
    }));
    Ok(())
}

/// A bar over `total` bytes, or a spinner if that is unknown. It shows on a terminal only.
pub(crate) fn progress(total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => show(Some(total), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left"),
        None => show(None, "{spinner} {bytes} {bytes_per_sec}"),
    }
}

/// A spinner with a count of `things`, such as "pages". It shows on a terminal only.
#[cfg(feature = "cli")]
pub(crate) fn counter(things: &'static str) -> ProgressBar {
    show(None, &format!("{{spinner}} {{human_pos}} {things}"))
}

/// Asks `question` on the terminal, and says whether the answer is yes.
#[cfg(feature = "cli")]
pub(crate) fn confirm(question: &str) -> io::Result<bool> {
    Stderr.write_all(format!("{question} [y/N] ").as_bytes())?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

/// How to go on from `url` after a command was cut off. The Url is quoted for a shell.
#[cfg(feature = "cli")]
pub(crate) fn how_to_go_on(url: &str) -> String {
    format!("to go on, add --after '{}'", harmless(&url.replace('\'', r"'\''")).replace('\n', r"\u000a"))
}

fn show(total: Option<u64>, template: &str) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

#[cfg(feature = "cli")]
fn is_harmful(character: char) -> bool {
    let reorders_text = matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    reorders_text || (character.is_control() && !matches!(character, '\n' | '\t'))
}

/// `text` with control characters escaped as JSON escapes them, so that JSON stays the same value.
#[cfg(feature = "cli")]
pub(crate) fn harmless(text: &str) -> String {
    let shown = |c| if is_harmful(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// Such as "1 record" or "2 records".
pub(crate) fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
