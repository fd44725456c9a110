//! The `ssl*` parameters, on OpenSSL, so that a certificate that psql takes is taken here too.

use std::net::IpAddr;
use std::sync::LazyLock;

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    ConnectConfiguration, SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode,
    SslVersion,
};
use openssl::x509::store::{X509Lookup, X509Store, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509Ref};
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use super::url::UrlParameters;
use crate::jobs::postgres::error::invalid_url;
use crate::support::error::{Error, Result};

/// OpenSSL's `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const ADDRESS_MISMATCH: i32 = 64;

#[derive(Clone, Copy, PartialEq)]
enum Check {
    /// Encryption without authentication of the server.
    Nothing,
    Issuer,
    IssuerAndName,
}

pub(crate) fn configure(parameters: &UrlParameters) -> Result<(SslMode, MakeTlsConnector)> {
    let parameter = |name: &str| parameters.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let (mode, check) = decide(parameter("sslmode").unwrap_or("prefer"), parameter("sslrootcert"))?;
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(invalid_url)?;
    let oldest = match parameter("ssl_min_protocol_version") {
        Some(version) if version.eq_ignore_ascii_case("TLSv1.3") => SslVersion::TLS1_3,
        _ => SslVersion::TLS1_2,
    };
    builder.set_min_proto_version(Some(oldest)).map_err(invalid_url)?;
    builder
        .set_max_proto_version(newest(parameter("ssl_max_protocol_version"), oldest)?)
        .map_err(invalid_url)?;
    postgres_openssl::set_postgresql_alpn(&mut builder).map_err(invalid_url)?;
    if check == Check::Nothing {
        builder.set_verify(SslVerifyMode::NONE);
    } else {
        let file = parameter("sslrootcert").filter(|path| *path != "system");
        builder.set_cert_store(trusted(file, parameter("sslcrl"))?);
    }
    if let Some(certificate) = parameter("sslcert").filter(|_| mode != SslMode::Disable) {
        let key = parameter("sslkey").unwrap_or(certificate);
        identify(&mut builder, certificate, key, parameter("sslpassword").unwrap_or_default())?;
    }
    let send_name = parameter("sslsni") != Some("0");
    let mut connector = MakeTlsConnector::new(builder.build());
    connector.set_callback(move |connection, host| {
        connection.set_use_server_name_indication(send_name);
        // A Unix socket has no host name, and no TLS.
        connection.set_verify_hostname(check == Check::IssuerAndName && !host.is_empty());
        if check == Check::IssuerAndName {
            accept_address_as_common_name(connection, host);
        }
        Ok(())
    });
    Ok((mode, connector))
}

fn newest(version: Option<&str>, oldest: SslVersion) -> Result<Option<SslVersion>> {
    match version.map(str::to_ascii_lowercase).as_deref() {
        None | Some("tlsv1.3") => Ok(None),
        Some("tlsv1.2") if oldest == SslVersion::TLS1_2 => Ok(Some(oldest)),
        Some(_) => Err(invalid_url(
            "ssl_max_protocol_version is TLSv1.2 or TLSv1.3, and not below ssl_min_protocol_version",
        )),
    }
}

/// Anyone can get a certificate from the system's roots, so with those the name is always checked.
fn decide(sslmode: &str, roots: Option<&str>) -> Result<(SslMode, Check)> {
    let own_roots = roots.is_some_and(|roots| roots != "system");
    let least = if own_roots { Check::Issuer } else { Check::IssuerAndName };
    match sslmode {
        "disable" => Ok((SslMode::Disable, Check::Nothing)),
        "allow" | "prefer" if roots.is_none() => Ok((SslMode::Prefer, Check::Nothing)),
        "require" if roots.is_none() => Ok((SslMode::Require, Check::Nothing)),
        "allow" | "prefer" | "require" | "verify-ca" => Ok((SslMode::Require, least)),
        "verify-full" => Ok((SslMode::Require, Check::IssuerAndName)),
        _ => Err(invalid_url("sslmode is disable, allow, prefer, require, verify-ca or verify-full")),
    }
}

/// The certificates in `file`, or else the system's.
fn trusted(file: Option<&str>, revocations: Option<&str>) -> Result<X509Store> {
    static SYSTEM: LazyLock<Vec<X509>> = LazyLock::new(|| {
        rustls_native_certs::load_native_certs().certs.iter().flat_map(|der| X509::from_der(der)).collect()
    });
    let certificates = match file {
        Some(path) => X509::stack_from_pem(&read("sslrootcert", path)?).map_err(unusable("sslrootcert"))?,
        None => SYSTEM.clone(),
    };
    let mut store = X509StoreBuilder::new().map_err(invalid_url)?;
    for certificate in certificates {
        store.add_cert(certificate).map_err(unusable("sslrootcert"))?;
    }
    // A server's own certificate serves as a root too, whoever issued it.
    let mut flags = X509VerifyFlags::PARTIAL_CHAIN;
    if let Some(path) = revocations {
        read("sslcrl", path)?;
        let lookup = store.add_lookup(X509Lookup::file()).map_err(invalid_url)?;
        lookup.load_crl_file(path, SslFiletype::PEM).map_err(unusable("sslcrl"))?;
        flags |= X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
    }
    store.set_flags(flags).map_err(invalid_url)?;
    Ok(store.build())
}

/// Sets the certificate by which the server knows this client.
fn identify(builder: &mut SslConnectorBuilder, certificate: &str, key: &str, password: &str) -> Result<()> {
    read("sslcert", certificate)?;
    builder.set_certificate_chain_file(certificate).map_err(unusable("sslcert"))?;
    let bytes = read("sslkey", key)?;
    if password.contains('\0') {
        return Err(invalid_url("sslpassword holds a NUL"));
    }
    let key = PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes())
        .or_else(|_| PKey::private_key_from_der(&bytes))
        .map_err(|_| invalid_url("sslkey holds no private key, or sslpassword does not open it"))?;
    builder.set_private_key(&key).and_then(|()| builder.check_private_key()).map_err(unusable("sslkey"))
}

/// libpq lets the common name stand for an IP address if the certificate lists no addresses.
fn accept_address_as_common_name(connection: &mut ConnectConfiguration, host: &str) {
    if host.parse::<IpAddr>().is_err() {
        return;
    }
    let host = host.to_owned();
    connection.set_verify_callback(SslVerifyMode::PEER, move |verified, context| {
        let is_mismatch = context.error().as_raw() == ADDRESS_MISMATCH;
        verified || (is_mismatch && context.current_cert().is_some_and(|server| is_named(server, &host)))
    });
}

fn is_named(certificate: &X509Ref, address: &str) -> bool {
    let lists_addresses = certificate
        .subject_alt_names()
        .is_some_and(|names| names.iter().any(|name| name.ipaddress().is_some()));
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    !lists_addresses && common_name.is_some_and(|name| name.data().as_slice() == address.as_bytes())
}

fn read(parameter: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| invalid_url(format!("{parameter}: {error}")))
}

fn unusable(parameter: &'static str) -> impl Fn(ErrorStack) -> Error {
    move |stack| {
        let reason = stack.errors().first().and_then(|error| error.reason()).unwrap_or("it cannot be used");
        invalid_url(format!("{parameter}: {reason}"))
    }
}
