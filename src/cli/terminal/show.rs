//! Standard output of the client commands: tables, or JSON. Whatever came from a server may have
//! come from a web page, so none of it reaches a terminal as a control sequence.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, UNIX_EPOCH};

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

use super::stderr::harmless;

/// Writes bytes as they are, unless it is to a terminal. A reader that has gone is no failure.
pub(crate) fn bytes(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = match stdout.is_terminal() {
        true => writeln!(stdout, "{}", harmless(String::from_utf8_lossy(bytes).trim_end_matches('\n'))),
        false => stdout.write_all(bytes).and_then(|()| stdout.flush()),
    };
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub(crate) fn line(text: impl Display) -> io::Result<()> {
    bytes(harmless(&format!("{text}\n")).as_bytes())
}

/// Writes whole lines, and says whether anyone still reads them.
pub(crate) fn lines(text: &str) -> io::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(harmless(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string(value)?)
}

pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| harmless(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// Milliseconds since 1970 as a date.
pub(crate) fn date(milliseconds: u64) -> String {
    const YEAR_9999: u64 = 253_370_764_800_000;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(milliseconds.min(YEAR_9999)))
        .to_string()
}

/// An object as JSON, or as a table of its fields without the null ones.
pub(crate) fn object(value: &impl Serialize, as_json: bool) -> io::Result<()> {
    fn rows(name: &str, value: &Value) -> Vec<[String; 2]> {
        let below = |key: &dyn Display, value| rows(format!("{name}.{key}").trim_start_matches('.'), value);
        let shown = match (value, value.as_u64()) {
            (Value::Null, _) => return Vec::new(),
            (Value::Object(fields), _) => {
                return fields.iter().flat_map(|(key, value)| below(key, value)).collect();
            }
            (Value::Array(items), _) => items.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"),
            (Value::String(text), _) => text.clone(),
            (_, Some(time)) if name.ends_with("_at") => date(time),
            (_, Some(size)) if name.ends_with("_bytes") => bytesize::ByteSize(size).to_string(),
            (other, _) => other.to_string(),
        };
        vec![[name.to_owned(), shown]]
    }
    if as_json { json(value) } else { table(rows("", &serde_json::to_value(value)?)) }
}
