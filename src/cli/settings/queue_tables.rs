//! Reads the `[queues.NAME]` tables of the config file.

use clap::{Args, Command, FromArgMatches};
use toml::Value;

use super::jobs::NamedQueues;
use super::layers::{QueueTables, each_setting, values_of};
use super::queue::QueueSettings;
use crate::cli::Usage;
use crate::model::QueueName;

pub(crate) fn named_queues(QueueTables { path, tables }: &QueueTables) -> Result<NamedQueues, Usage> {
    let mut queues = NamedQueues::new();
    for (name, value) in tables {
        let fail =
            |problem| Usage(format!("{}: [queues.{}]: {problem}", path.display(), name.escape_debug()));
        queues.push(named_queue(name, value).map_err(fail)?);
    }
    Ok(queues)
}

/// A queue's table is read by the parser of the flags that describe `default`.
fn named_queue(name: &str, value: &Value) -> Result<(QueueName, QueueSettings), String> {
    let name: QueueName = name.parse().map_err(|error: crate::Error| error.to_string())?;
    if name.is_default() {
        return Err("the settings of the queue default go at the top of the file".into());
    }
    let command = QueueSettings::augment_args(Command::new("").no_binary_name(true));
    let file = values_of(value.as_table().ok_or("it must be a table of settings")?, &command)?;
    let command = each_setting(command, &|arg, name| match file.get(name) {
        Some(values) => arg.default_values(values.clone()),
        None => arg,
    });
    let settings =
        command.try_get_matches_from([""; 0]).and_then(|matches| QueueSettings::from_arg_matches(&matches));
    Ok((name, settings.map_err(|error| error.kind().to_string())?))
}
