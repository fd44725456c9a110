//! Layers the settings: flags, then `DOCFOLD_*` variables, then the TOML file, then defaults.
//!
//! A setting is any argument under a help heading. Its variable and its key in the file follow from
//! its flag, and the file's values become the flags' defaults, so all three share one parser.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use toml::Value;

use crate::cli::Usage;
use crate::codec::stream::decompress::as_utf8;

/// The id of the hidden argument that carries the Kafka properties of the lower layers.
pub(super) const INHERITED_PROPERTIES: &str = "inherited_properties";

/// The `[queues.NAME]` tables of the file at `path`, which only the daemon reads.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
#[derive(Default)]
pub(crate) struct QueueTables {
    pub(super) path: PathBuf,
    pub(super) tables: toml::Table,
}

/// Values by flag name.
type File = BTreeMap<String, Vec<String>>;

/// Settings that exclude each other. Each inner list is the settings of one alternative.
type Choice = &'static [&'static [&'static str]];

const PROCESSOR: Choice = &[&["command", "worker"], &["processor-url"], &["index-url"]];
const PLACE_OF_DOCUMENTS: Choice = &[&["server"], &["brokers", "input-topic", "output-topic"], &["data"]];
const PLACE_OF_ALL: Choice = &[&["server"], &["data"]];
const PLACE_OF_JOBS: Choice = &[&["server"], &["jobs-database"], &["data"]];

/// Where a value comes from. A later one beats an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Default,
    File,
    Variable,
    Flag,
}

pub(crate) fn parse<T: Parser>() -> Result<(T, QueueTables), Usage> {
    let command = each_setting(T::command(), &|arg, name| arg.env(variable(name)).hide_env_values(true));
    // Help and errors in the flags are left to the second pass.
    let first_pass = command.clone().ignore_errors(true).try_get_matches().ok();
    let path = first_pass.as_ref().and_then(|matches| matches.get_one::<PathBuf>("config"));
    let (file, queues) = path.map(|path| read(path, &command)).transpose()?.unwrap_or_default();
    let beaten = match first_pass.as_ref().and_then(ArgMatches::subcommand) {
        Some((name, matches)) => beaten_alternatives(name, matches, &file),
        None => Vec::new(),
    };
    let command = each_setting(command, &|arg, name| {
        if beaten.contains(&name) {
            return arg.env(None);
        }
        match file.get(name) {
            Some(values) => arg.default_values(values.clone()).hide_default_value(true),
            None => arg,
        }
    });
    let command = inherit_kafka_properties(command, &file);
    Ok((T::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()), queues))
}

/// The variable of each setting.
pub(crate) fn variables(command: &Command) -> Vec<String> {
    settings(command).keys().map(String::as_str).chain(["config"]).map(variable).collect()
}

fn variable(setting: &str) -> String {
    format!("DOCFOLD_{}", setting.to_uppercase().replace('-', "_"))
}

/// The settings to leave out, because a higher layer has chosen an alternative to them. So `--data`
/// beats a server that a variable names, as it would beat another directory.
fn beaten_alternatives(subcommand: &str, matches: &ArgMatches, file: &File) -> Vec<&'static str> {
    let choice = match subcommand {
        "serve" | "check" => PROCESSOR,
        "export" | "import" if matches.get_one("jobs") == Some(&true) => PLACE_OF_JOBS,
        "export" | "import" => PLACE_OF_DOCUMENTS,
        "backup" | "restore" => PLACE_OF_ALL,
        _ => return Vec::new(),
    };
    let layer_of = |name: &&str| match matches.value_source(&name.replace('-', "_")) {
        Some(ValueSource::CommandLine) => Layer::Flag,
        Some(ValueSource::EnvVariable) => Layer::Variable,
        _ if file.contains_key(*name) => Layer::File,
        _ => Layer::Default,
    };
    let highest = |names: &[&str]| names.iter().map(layer_of).max();
    let winner = highest(&choice.concat());
    choice.iter().filter(|names| highest(names) < winner).flat_map(|names| names.iter().copied()).collect()
}

/// Kafka properties merge by key, whereas clap keeps only the highest layer of a list. So the lower
/// layers also go into a hidden argument, which is applied first.
fn inherit_kafka_properties(command: Command, file: &File) -> Command {
    let mut inherited = file.get("kafka").cloned().unwrap_or_default();
    inherited.extend(std::env::var(variable("kafka")));
    let command = command.mut_args(|arg| {
        if arg.get_id() == INHERITED_PROPERTIES { arg.default_values(inherited.clone()) } else { arg }
    });
    command.mut_subcommands(|subcommand| inherit_kafka_properties(subcommand, file))
}

fn setting_name(arg: &Arg) -> Option<String> {
    let is_setting = arg.get_help_heading().is_some() && !arg.is_hide_set();
    is_setting.then(|| arg.get_long().unwrap_or(arg.get_id().as_str()).to_owned())
}

pub(super) fn each_setting(command: Command, change: &impl Fn(Arg, &str) -> Arg) -> Command {
    let command = command.mut_args(|arg| match setting_name(&arg) {
        Some(name) => change(arg, &name),
        None => arg,
    });
    command.mut_subcommands(|subcommand| each_setting(subcommand, change))
}

fn settings(command: &Command) -> BTreeMap<String, Arg> {
    let own = command.get_arguments().filter_map(|arg| Some((setting_name(arg)?, arg.clone())));
    command.get_subcommands().flat_map(settings).chain(own).collect()
}

/// No message quotes the file, which may hold secrets.
fn read(path: &Path, command: &Command) -> Result<(File, QueueTables), Usage> {
    let fail = |problem: String| Usage(format!("{}: {problem}", path.display()));
    let text = std::fs::File::open(path).and_then(|file| std::io::read_to_string(as_utf8(file)));
    let text = text.map_err(|error| fail(error.to_string()))?;
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        fail(format!("line {}: {}", before.matches('\n').count() + 1, error.message().trim_end()))
    })?;
    // As a table, this key defines queues. As a list, it is the setting that chooses among them.
    let mut queues = QueueTables::default();
    if let Some(Value::Table(tables)) = table.get("queues") {
        queues = QueueTables { path: path.to_owned(), tables: tables.clone() };
        table.remove("queues");
    }
    Ok((values_of(&table, command).map_err(fail)?, queues))
}

pub(super) fn values_of(table: &toml::Table, command: &Command) -> Result<File, String> {
    let known = settings(command);
    let mut file = File::new();
    for (key, value) in table {
        let name = key.replace('_', "-");
        let arg = known.get(&name).ok_or_else(|| format!("unknown key `{}`", key.escape_debug()))?;
        let values = accepted(arg, value).map_err(|problem| format!("`{key}`: {problem}"))?;
        if file.insert(name, values).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
    }
    Ok(file)
}

/// `value` as the flag would take it.
fn accepted(arg: &Arg, value: &Value) -> Result<Vec<String>, String> {
    let values = flatten(value);
    if values.len() != 1 && !matches!(arg.get_action(), ArgAction::Append) {
        return Err("it takes one value".into());
    }
    let probe = Command::new("")
        .no_binary_name(true)
        .arg(Arg::new("value").value_parser(arg.get_value_parser().clone()));
    for value in &values {
        if let Err(error) = probe.clone().try_get_matches_from(["--", value]) {
            let choices: Vec<_> =
                arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            let source = std::error::Error::source(&error).map(ToString::to_string);
            return Err(source.unwrap_or_else(|| format!("it takes one of {}", choices.join(", "))));
        }
    }
    Ok(values)
}

/// A table becomes `key=value` pairs, with nested keys joined by dots.
fn flatten(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(values) => values.iter().flat_map(flatten).collect(),
        Value::Table(table) => {
            let pairs = table.iter().flat_map(|(key, value)| {
                let joint = if value.is_table() { '.' } else { '=' };
                flatten(value).into_iter().map(move |rest| format!("{key}{joint}{rest}"))
            });
            pairs.collect()
        }
        other => vec![other.to_string()],
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn the_default_file_lists_every_setting_with_its_default() {
        let text = include_str!("../../../config/docfold.toml");
        let uncommented = text
            .lines()
            .filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with([' ', '#'])));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, uncommented.collect::<Vec<_>>().join("\n")).unwrap();
        let (listed, _) = read(file.path(), &Cli::command()).unwrap();
        for (name, arg) in settings(&Cli::command()) {
            let values = listed.get(&name).unwrap_or_else(|| panic!("{name} is not listed"));
            if let [default] = arg.get_default_values() {
                assert_eq!(values[0], default.to_string_lossy(), "{name}");
            }
        }
    }
}
