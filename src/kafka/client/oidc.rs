//! Signs in by OAUTHBEARER, with tokens from an OIDC endpoint by the grant for client credentials.
//!
//! librdkafka can do this only with libcurl, which its usual build does not find. So the properties keep
//! librdkafka's names, and are taken out before it sees them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use reqwest::Url;
use serde::Deserialize;

use super::deadline::{REQUEST_TIMEOUT, within};
use super::ffi::{self, NativeClient};
use crate::support::error::{Error, Result, excerpt};
use crate::support::http_client::{client_for, describe};
use crate::support::runtime::spawn_thread;

const PREFIX: &str = "sasl.oauthbearer.";
/// How often each client looks for a newer token.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// For an endpoint that does not say how long its token lasts.
const ASSUMED_SECONDS: u32 = 60;

/// What is known for each sign-in of this process, so that its clients share one token.
static SESSIONS: Mutex<BTreeMap<SignIn, Arc<Session>>> = Mutex::new(BTreeMap::new());

/// It is not `Debug`, because it holds a secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SignIn {
    endpoint: Url,
    client_id: String,
    secret: String,
    scope: Option<String>,
    /// Names and values in turn.
    extensions: Vec<String>,
}

#[derive(Clone, PartialEq)]
struct Token {
    value: String,
    expires: SystemTime,
}

struct Session {
    /// The last token, or why there is none that is still valid.
    token: Mutex<Result<Token>>,
    /// It is locked during a request, so that one thread asks for all.
    next_request: Mutex<Instant>,
}

impl Session {
    fn valid_token(&self) -> Option<Token> {
        self.token.lock().clone().ok().filter(|token| token.expires > SystemTime::now())
    }
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    /// Some endpoints quote this number.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl SignIn {
    /// Takes the properties of OIDC out of `config`, if it asks for that.
    pub fn take_from(config: &mut ClientConfig) -> Result<Option<Self>> {
        let mut take = |name: &str| {
            let key = format!("{PREFIX}{name}");
            let value = config.get(&key).map(str::to_owned);
            config.remove(&key);
            value
        };
        match take("method") {
            Some(method) if method.eq_ignore_ascii_case("oidc") => {}
            Some(method) if !method.eq_ignore_ascii_case("default") => {
                return Err(invalid("method", "it must be oidc"));
            }
            _ => return Ok(None),
        }
        let scope = take("scope");
        let mut extensions = Vec::new();
        for pair in take("extensions").iter().flat_map(|list| list.split(',')) {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| invalid("extensions", "give NAME=VALUE pairs"))?;
            extensions.extend([name.trim().to_owned(), value.trim().to_owned()]);
        }
        let mut needed = |name| take(name).ok_or_else(|| invalid(name, "OIDC needs it"));
        let endpoint = needed("token.endpoint.url")?.parse();
        let endpoint = endpoint.map_err(|_| invalid("token.endpoint.url", "it is not a URL"))?;
        let (client_id, secret) = (needed("client.id")?, needed("client.secret")?);
        Ok(Some(Self { endpoint, client_id, secret, scope, extensions }))
    }

    /// Gives `client` a token now, and each newer one for as long as it lives. It blocks if there is no
    /// valid token yet.
    pub fn attend(self, client: &Arc<impl NativeClient + 'static>) -> Result<()> {
        let token = self.session().valid_token().map_or_else(|| self.token(), Ok)?;
        self.hand_over(&token, &**client)?;
        let client = Arc::downgrade(client);
        spawn_thread("kafka-token", move || self.renew(&client, token)).map(drop)
    }

    fn renew(&self, client: &Weak<impl NativeClient>, mut given: Token) {
        while client.strong_count() > 0 {
            // A failure has been logged, and the client itself reports that its token has expired.
            if let Ok(token) = self.token()
                && token != given
                && let Some(client) = client.upgrade()
            {
                if let Err(error) = self.hand_over(&token, &*client) {
                    tracing::warn!("{error}");
                }
                given = token;
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
    }

    fn hand_over(&self, token: &Token, client: &impl NativeClient) -> Result<()> {
        ffi::set_token(client, &token.value, token.expires, &self.client_id, &self.extensions)
            .map_err(|reason| Error::Unavailable(format!("the OIDC token cannot be used: {reason}")))
    }

    fn session(&self) -> Arc<Session> {
        let unasked =
            || Session { token: Mutex::new(Err(Error::Stopping)), next_request: Mutex::new(Instant::now()) };
        SESSIONS.lock().entry(self.clone()).or_insert_with(|| Arc::new(unasked())).clone()
    }

    /// A token is renewed at half of its life, so that a short outage of the endpoint goes unnoticed.
    fn token(&self) -> Result<Token> {
        let session = self.session();
        let mut next_request = session.next_request.lock();
        if Instant::now() >= *next_request {
            match self.request() {
                Ok(token) => {
                    let life = token.expires.duration_since(SystemTime::now()).unwrap_or_default();
                    *next_request = Instant::now() + life / 2;
                    *session.token.lock() = Ok(token);
                }
                Err(reason) => {
                    let host = self.endpoint.host_str().unwrap_or_default();
                    let error = Error::Unavailable(format!("cannot get an OIDC token from {host}: {reason}"));
                    tracing::warn!("{error}");
                    *next_request = Instant::now() + RETRY_PAUSE;
                    if session.valid_token().is_none() {
                        *session.token.lock() = Err(error);
                    }
                }
            }
        }
        session.token.lock().clone()
    }

    /// It has a thread and a runtime of its own, because a client may be made inside another runtime.
    fn request(&self) -> Result<Token, String> {
        let sign_in = self.clone();
        let call = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(|error| error.to_string())?.block_on(sign_in.post())
        };
        within(REQUEST_TIMEOUT * 2, "get a token", call).unwrap_or_else(|_| Err("it gave no answer".into()))
    }

    async fn post(&self) -> Result<Token, String> {
        let client = client_for(&self.endpoint).tls_built_in_root_certs(self.endpoint.scheme() == "https");
        let client = client.timeout(REQUEST_TIMEOUT).build().map_err(describe)?;
        let form = [("grant_type", Some("client_credentials")), ("scope", self.scope.as_deref())];
        // RFC 6749, 2.3.1, has both form-encoded before they are joined.
        let [id, secret] = [&self.client_id, &self.secret]
            .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        let request = client.post(self.endpoint.clone()).basic_auth(id, Some(secret));
        let asked = SystemTime::now();
        let response = request.form(&form).send().await.map_err(describe)?;
        let status = response.status();
        if !status.is_success() {
            let problem: serde_json::Value = response.json().await.unwrap_or_default();
            let code = problem["error"].as_str().map(excerpt).unwrap_or_default();
            return Err(format!("it answered {status} {code}"));
        }
        // The parser's own message could quote the token.
        let granted: Granted =
            response.json().await.map_err(|_| "its answer is not JSON with an access_token")?;
        let seconds = granted.expires_in.to_string().trim_matches('"').parse::<f64>();
        let lifetime =
            Duration::from_secs(seconds.map_or(ASSUMED_SECONDS, |seconds| seconds as u32).max(1).into());
        Ok(Token { value: granted.access_token, expires: asked + lifetime })
    }
}

fn invalid(name: &str, problem: &str) -> Error {
    Error::Invalid(format!("the Kafka property {PREFIX}{name}: {problem}"))
}
