//! The tables, and the statements that read and write them.
//!
//! In the `.sql` files, each statement follows a line `-- name: NAME`. In it, `{NAME}` stands for the text of
//! an earlier one.

pub(crate) mod events;
pub(crate) mod keys;
pub(crate) mod migrations;
pub(crate) mod rows;
pub(crate) mod search;

use std::collections::HashMap;
use std::sync::LazyLock;

const FILES: [&str; 6] = [
    include_str!("keys.sql"),
    include_str!("setup.sql"),
    include_str!("jobs.sql"),
    include_str!("queues.sql"),
    include_str!("work.sql"),
    include_str!("events.sql"),
];

static STATEMENTS: LazyLock<HashMap<&str, String>> = LazyLock::new(|| {
    let mut statements = HashMap::<&str, String>::new();
    for block in FILES.iter().flat_map(|file| file.split("-- name: ").skip(1)) {
        let (name, text) = block.split_once('\n').expect("a name has a line of its own");
        let mut text = text.to_owned();
        for (earlier, part) in &statements {
            text = text.replace(&format!("{{{earlier}}}"), part);
        }
        assert!(statements.insert(name.trim(), text).is_none(), "two statements are named {name}");
    }
    statements
});

pub(crate) fn statement(name: &str) -> &'static str {
    STATEMENTS.get(name).unwrap_or_else(|| panic!("no statement is named {name}"))
}
