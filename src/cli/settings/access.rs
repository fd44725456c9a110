//! The tokens that the daemon takes, and the files that hold them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;

use crate::cli::Usage;
use crate::http::middleware::tokens::{Grant, Tokens};

const LARGEST_FILE: u64 = 1 << 20;
const TOKEN_RULE: &str = "a token is one or more ASCII characters, without spaces";

#[derive(Args, Clone)]
#[command(next_help_heading = "Access")]
pub(crate) struct AccessSettings {
    /// A bearer token that may do everything; other users can see a flag, so prefer a file or the variable
    #[arg(long, value_name = "TOKEN")]
    token: Option<String>,
    /// A file of such tokens, one a line; all three files are read again on SIGHUP
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file of tokens that may only GET
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// A file of tokens that may only read /metrics
    #[arg(long, value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
}

impl AccessSettings {
    /// `None` if the daemon is to take requests without a token.
    pub fn load(&self) -> Result<Option<Tokens>, Usage> {
        if self.token.as_deref().is_some_and(|token| !is_token(token)) {
            return Err(Usage(TOKEN_RULE.into()));
        }
        if self.token.is_none() && self.token_file.is_none() {
            if self.read_token_file.is_some() || self.metrics_token_file.is_some() {
                return Err(Usage("tokens that only read need --token-file or --token beside them".into()));
            }
            return Ok(None);
        }
        let tokens = Tokens::default();
        for (grant, path) in self.files() {
            tokens.replace(grant, self.read(grant, path)?);
        }
        Ok(Some(tokens))
    }

    /// A file that is wrong keeps its former tokens, and holds up no other file.
    pub fn reload(&self, tokens: &Tokens) {
        for (grant, path) in self.files() {
            let Some(file) = path else { continue };
            match self.read(grant, path) {
                Ok(read) => {
                    let count = read.len();
                    tokens.replace(grant, read);
                    tracing::info!(file = %file.display(), count, "read the tokens again");
                }
                Err(error) => tracing::error!(%error, "the former tokens of this file stay in force"),
            }
        }
    }

    fn files(&self) -> [(Grant, Option<&Path>); 3] {
        [
            (Grant::Everything, self.token_file.as_deref()),
            (Grant::Read, self.read_token_file.as_deref()),
            (Grant::Metrics, self.metrics_token_file.as_deref()),
        ]
    }

    fn read(&self, grant: Grant, path: Option<&Path>) -> Result<Vec<String>, Usage> {
        let mut tokens = path.map(read_tokens).transpose()?.unwrap_or_default();
        if grant == Grant::Everything {
            tokens.extend(self.token.clone());
            if let Some(path) = path.filter(|_| tokens.is_empty()) {
                return Err(Usage(format!("{} holds no token", path.display())));
            }
        }
        Ok(tokens)
    }
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Empty lines and those that start with `#` are passed by. No message quotes a line.
pub(crate) fn read_tokens(path: &Path) -> Result<Vec<String>, Usage> {
    let fail = |problem: String| Usage(format!("{}: {problem}", path.display()));
    let text = File::open(path).and_then(|file| {
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
        io::read_to_string(decoded.take(LARGEST_FILE + 1))
    });
    let text = text.map_err(|error| fail(error.to_string()))?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(fail(format!("a file of tokens is over the limit of {LARGEST_FILE} bytes")));
    }
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if !is_token(line) {
            return Err(fail(format!("line {number}: {TOKEN_RULE}")));
        }
        tokens.push(line.to_owned());
    }
    Ok(tokens)
}
