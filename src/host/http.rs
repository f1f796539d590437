//! The HTTP client that fetching and pushing share. It honours the proxy variables.

use std::io;

use reqwest::{Certificate, ClientBuilder, Url};

/// A server's URL. The error leaves it out, since it may hold a password.
pub(crate) fn url(text: &str) -> Result<Url, String> {
    // As for curl.
    let scheme = if text.contains("://") { "" } else { "http://" };
    let cause = match Url::parse(&format!("{scheme}{}", text.trim())) {
        // The start of the password would be taken for the host, which messages show.
        Ok(url) if text.contains('@') && url.username().is_empty() && url.password().is_none() => {
            "a /, ? or # in the credentials, or an @ after them, needs %-encoding".into()
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(url),
        Ok(_) => "only http and https are spoken".into(),
        Err(error) if text.contains('@') => {
            format!("{error}; a /, ? or # in the credentials needs %-encoding")
        }
        Err(error) => error.to_string(),
    };
    Err(format!("{cause}; write the URL as https://HOST[:PORT][/PATH]"))
}

/// The innermost cause of `error`. It is the most specific, and has no URL, which may hold a password.
pub(crate) fn cause(error: reqwest::Error) -> io::Error {
    if error.is_timeout() {
        return io::ErrorKind::TimedOut.into();
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default())
}

/// The client that `build` makes, which trusts these certificates, or else the system's.
pub(crate) fn client<C>(
    trusted: Option<Vec<Certificate>>,
    build: impl Fn(ClientBuilder) -> reqwest::Result<C>,
) -> io::Result<C> {
    // This fails only if the embedding program has already installed a provider.
    #[allow(
        deprecated,
        reason = "aws-lc would double the time to build; ring lacks only post-quantum key exchange"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder =
        || ClientBuilder::new().user_agent(concat!("stackreel/", env!("CARGO_PKG_VERSION"))).referer(false);
    let built = match trusted {
        Some(trusted) => build(builder().tls_certs_only(trusted)),
        // A machine with no certificates can still speak plain HTTP.
        None => build(builder()).or_else(|_| build(builder().tls_certs_only([]))),
    };
    built.map_err(cause)
}
