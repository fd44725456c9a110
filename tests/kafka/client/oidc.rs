//! Sign-in by OAUTHBEARER, on a broker that verifies the tokens of an endpoint of our own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};

use crate::support::deployment::{Deployment, Keys};
use crate::support::eventually;
use crate::support::kafka::Broker;
use crate::support::updates::doc;
use crate::support::web::json;

const LIFETIME_SECONDS: u64 = 8;

struct Endpoint {
    key: PKey<Private>,
    issued: AtomicU32,
    is_down: AtomicBool,
}

impl Endpoint {
    /// Returns it with its URL.
    fn start() -> (Arc<Self>, String) {
        let key = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
        let endpoint = Arc::new(Self { key, issued: 0.into(), is_down: false.into() });
        let (listener, serving) = (TcpListener::bind("127.0.0.1:0").unwrap(), endpoint.clone());
        let url = format!("http://{}/token", listener.local_addr().unwrap());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| serving.answer(stream)));
        (endpoint, url)
    }

    fn jwks(&self) -> String {
        let rsa = self.key.rsa().unwrap();
        let [n, e] = [rsa.n(), rsa.e()].map(|number| BASE64_URL.encode(number.to_vec()));
        json!({"keys": [{"kty": "RSA", "kid": "only", "alg": "RS256", "n": n, "e": e}]}).to_string()
    }

    fn answer(&self, mut stream: TcpStream) {
        let (mut request, mut byte) = (String::new(), [0]);
        while !request.ends_with("grant_type=client_credentials&scope=fold") {
            let Ok(1) = stream.read(&mut byte) else { return };
            request.push(byte[0].into());
        }
        let (status, body) = if self.is_down.load(SeqCst) {
            (503, Value::Null)
        } else if request.contains(&BASE64_STANDARD.encode("docfold:right-secret%2B%3A%25")) {
            self.issued.fetch_add(1, SeqCst);
            (200, json!({"access_token": self.token(), "expires_in": LIFETIME_SECONDS.to_string()}))
        } else {
            (401, json!({"error": "invalid_client"}))
        };
        let _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
    }

    fn token(&self) -> String {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let claims = json!({"sub": "docfold", "aud": "kafka", "iat": now, "exp": now + LIFETIME_SECONDS + 1});
        let parts =
            [json!({"alg": "RS256", "kid": "only"}), claims].map(|part| BASE64_URL.encode(part.to_string()));
        let mut signer = Signer::new(MessageDigest::sha256(), &self.key).unwrap();
        let signature = signer.sign_oneshot_to_vec(parts.join(".").as_bytes()).unwrap();
        format!("{}.{}", parts.join("."), BASE64_URL.encode(signature))
    }
}

#[test]
fn tokens_are_renewed_while_idle_and_after_an_outage_of_their_endpoint() {
    let (endpoint, url) = Endpoint::start();
    let broker = Broker::with_oidc("oidc", &endpoint.jwks());
    let mut deployment = Deployment::on(&broker, "oidc", 2);
    let mut daemon =
        deployment.patient_instance(&format!("--brokers {} --config toml", broker.tls_address()));
    let settings = |secret: &str| {
        format!(
            "[kafka]\nsecurity.protocol = 'sasl_ssl'\nssl.ca.location = '{}/ca.pem'\nsasl.mechanism = 'OAUTHBEARER'\n\
             [kafka.sasl.oauthbearer]\nmethod = 'oidc'\ntoken.endpoint.url = '{url}'\nscope = 'fold'\n\
             extensions = 'cluster=one'\nclient.id = 'docfold'\nclient.secret = '{secret}'",
            broker.directory.display()
        )
    };
    daemon.sandbox.write("toml", settings("wrong-secret"));
    daemon.start();
    daemon.fails_with("invalid_client");
    assert!(!daemon.log().contains("-secret"));

    daemon.sandbox.write("toml", settings("right-secret+:%"));
    daemon.start();
    daemon.logs("folding");
    let issued = endpoint.issued.load(SeqCst);
    eventually("every token of the start has expired", || {
        (endpoint.issued.load(SeqCst) > issued + 2).then_some(())
    });
    deployment.send(Keys::Java, &[doc("u", 1, "after an idle spell")]);
    deployment.assert_exact();

    endpoint.is_down.store(true, SeqCst);
    daemon.logs("cannot get an OIDC token");
    std::thread::sleep(Duration::from_secs(LIFETIME_SECONDS + 4));
    deployment.send(Keys::Java, &[doc("u", 2, "during the outage")]);
    endpoint.is_down.store(false, SeqCst);
    deployment.assert_exact();
    json(daemon.web().post("/v1/documents", r#"{"Url":"v","FetchTime":1}"#), 202);
    assert!(!daemon.log().contains("-secret") && !daemon.log().contains("eyJ"));
}
