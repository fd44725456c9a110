//! Warns of a variable that nearly names a setting, and would otherwise be ignored in silence.
//!
//! Others with the prefix are not ours to judge: Kubernetes sets `DOCFOLD_PORT` and the like for a
//! service of that name, and a processor's own `docfold` calls see `DOCFOLD_JOB_ID`.

const PREFIX: &str = "DOCFOLD_";

/// `known` are the variables that docfold reads.
pub(crate) fn warn_of_variables(known: &[String]) {
    for name in std::env::vars_os().flat_map(|(name, _)| name.into_string()) {
        if let Some(meant) = nearest(&name, known) {
            tracing::warn!(
                "the variable {} is no setting, and is ignored; did you mean {meant}?",
                name.escape_debug()
            );
        }
    }
}

fn nearest<'a>(name: &str, known: &'a [String]) -> Option<&'a str> {
    if known.iter().any(|variable| variable == name) {
        return None;
    }
    let normal = name.to_uppercase().replace('-', "_");
    let given = normal.strip_prefix(PREFIX)?;
    let near = known
        .iter()
        .filter_map(|variable| Some((distance(given, variable.strip_prefix(PREFIX)?)?, variable)));
    near.min().map(|(_, variable)| variable.as_str())
}

/// How many edits part the two, if `given` is a slip of the keys, or has a word too many or too few.
fn distance(given: &str, setting: &str) -> Option<usize> {
    let edits = strsim::damerau_levenshtein(given, setting);
    let is_slip = edits <= (setting.len() / 4).clamp(1, 2);
    let extends = |long: &str, short: &str| {
        long.starts_with(&format!("{short}_")) || long.ends_with(&format!("_{short}"))
    };
    (is_slip || extends(given, setting) || extends(setting, given)).then_some(edits)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;
    use crate::cli::settings::layers;

    #[test]
    fn a_near_miss_is_named_and_a_stranger_is_not() {
        let known = layers::variables(&Cli::command());
        let near = [
            ("DOCFOLD_BROKER", "DOCFOLD_BROKERS"),
            ("DOCFOLD_TOEKN", "DOCFOLD_TOKEN"),
            ("docfold_token", "DOCFOLD_TOKEN"),
            ("DOCFOLD_DATA_DIR", "DOCFOLD_DATA"),
            ("DOCFOLD_KAFKA_BROKERS", "DOCFOLD_BROKERS"),
            ("DOCFOLD_KAFKA_SASL_PASSWORD", "DOCFOLD_KAFKA"),
            ("DOCFOLD_DATABASE", "DOCFOLD_JOBS_DATABASE"),
        ];
        for (name, meant) in near {
            assert_eq!(nearest(name, &known), Some(meant));
        }
        for name in [
            "DOCFOLD_TOKEN",
            "DOCFOLD_PORT",
            "DOCFOLD_SERVICE_HOST",
            "DOCFOLD_JOB_ID",
            "DOCFOLD_JOB_ATTEMPT",
            "TOKEN",
        ] {
            assert_eq!(nearest(name, &known), None, "{name}");
        }
    }
}
