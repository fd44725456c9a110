//! Lists jobs, with a statement that is put together from the user's criteria.

use tokio_postgres::types::{Json, ToSql};

use super::{rows, statement};
use crate::jobs::backend::Page;
use crate::jobs::postgres::connect::connection::Connection;
use crate::model::{FieldValue, Filter, FindOperator, Id, Job, JobState};
use crate::support::error::Result;

/// The parameters of a statement that is being put together.
#[derive(Default)]
struct Bound(Vec<Box<dyn ToSql + Send + Sync>>);

impl Bound {
    fn bind(&mut self, value: impl ToSql + Send + Sync + 'static) -> String {
        self.0.push(Box::new(value));
        format!("${}", self.0.len())
    }

    /// What a user wrote reaches SQL only through `bind`. Operators and columns come from fixed lists.
    fn condition(&mut self, criterion: &FindOperator, operand: FieldValue<'_>) -> String {
        let (key, operator, value) = (criterion.key(), criterion.operator(), criterion.value());
        let column =
            ["priority", "attempts", "created_at", "finished_at"].into_iter().find(|column| *column == key);
        // Text cannot hold a NUL. Bytes can, and they sort as text does in Rust.
        let (plain, bytes) = (!value.contains('\0'), value.as_bytes().to_vec());
        match (operand, column, key.strip_prefix("label.")) {
            (FieldValue::Integer(number), Some(column), _) => {
                format!("{column} {operator} {}::text::numeric", self.bind(number.to_string()))
            }
            (FieldValue::Float(number), Some(column), _) => {
                format!("{column} {operator} {}::text::numeric", self.bind(number.to_string()))
            }
            (.., Some(name)) if name.contains('\0') => "false".into(),
            (.., Some(name)) if plain && operator == "=" => {
                let label = self.bind(Json(serde_json::json!({name: value})));
                format!("labels <> '{{}}' AND labels @> {label}")
            }
            (.., Some(name)) => format!(
                "convert_to(labels ->> {}, 'UTF8') {operator} {}",
                self.bind(name.to_owned()),
                self.bind(bytes)
            ),
            _ if key == "error.contains" => {
                let found = if operator == "=" { ">" } else { "=" };
                format!("position({}::bytea IN convert_to(error, 'UTF8')) {found} 0", self.bind(bytes))
            }
            _ if key == "error" => format!("convert_to(error, 'UTF8') {operator} {}", self.bind(bytes)),
            _ if key == "key" => format!("key {operator} {}", self.bind(bytes)),
            _ => {
                let column = if key == "queue" { "queue" } else { "status" };
                if plain {
                    format!("{column} {operator} {}", self.bind(value.to_owned()))
                } else {
                    format!("convert_to({column}, 'UTF8') {operator} {}", self.bind(bytes))
                }
            }
        }
    }
}

pub(crate) async fn list(
    connection: &Connection,
    filter: &Filter<Job>,
    before: Option<Id>,
    limit: usize,
) -> Result<Page> {
    let mut bound = Bound::default();
    let mut conditions: Vec<String> =
        filter.criteria().map(|(criterion, operand)| bound.condition(criterion, operand)).collect();
    // Naming every status lets a small queue be listed from the index by status, beside a large one.
    conditions.push(format!("status IN ('{}')", JobState::ALL.map(JobState::as_str).join("', '")));
    conditions.push(before.map_or("true".into(), |before| format!("id < {}", bound.bind(before))));
    let sql = statement("list_jobs").replace("{limit}", &(limit + 1).to_string());
    let sql = sql.replace("{conditions}", &conditions.join(" AND "));
    let parameters: Vec<_> = bound.0.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
    // Sorting is allowed here, or a rare label would be looked for through every job in turn.
    connection.run("SET LOCAL enable_sort = on").await?;
    let found = connection.query_once(&sql, &parameters).await?;
    let jobs: Vec<Job> = found.iter().take(limit).map(rows::job).collect::<Result<_>>()?;
    Ok(Page { next: jobs.last().map(|job| job.id).filter(|_| found.len() > limit), jobs })
}
