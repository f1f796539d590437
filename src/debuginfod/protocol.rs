//! The requests of the [debuginfod protocol](https://sourceware.org/elfutils/Debuginfod.html).
//! It does no I/O.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use reqwest::header::HeaderName;

use crate::formats::elf::Elf;
use crate::host::Artifact;

/// The pauses before a request is repeated after a server's error.
pub(super) const RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// How long a file is not asked for again of a server that lacked it, as in elfutils.
pub(super) const MISS_LIFETIME: Duration = Duration::from_secs(600);

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A server's URL is malformed. The message leaves it out, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UrlError(String);

#[derive(Clone)]
pub(super) struct Server(Url);

impl Server {
    pub(super) fn parse(text: &str) -> Result<Self, UrlError> {
        let folder = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "file");
        match folder {
            Some(url) if url.to_file_path().is_ok() => Ok(Self(url)),
            Some(_) => Err(UrlError("write a folder's URL as file:///PATH".into())),
            None => crate::host::http::url(text).map(Self).map_err(UrlError),
        }
    }

    fn url_of(&self, build_id: &[u8], kind: &str) -> Url {
        let (mut url, base) = (self.0.clone(), self.0.path().trim_end_matches('/'));
        url.set_path(&format!("{base}/buildid/{}/{kind}", hex::encode(build_id)));
        url
    }

    pub(super) fn url(&self, key: &Key) -> Url {
        self.url_of(&key.0, key.kind())
    }

    /// `path` is absolute.
    pub(super) fn source_url(&self, build_id: &[u8], path: &str) -> Url {
        self.url_of(build_id, &format!("source{}", utf8_percent_encode(path, ESCAPED_IN_PATHS)))
    }

    /// The cache's key for this server. It differs for the same server under other credentials.
    pub(super) fn identity(&self) -> &str {
        self.0.as_str()
    }
}

/// Without the user, the path and the query, any of which may be a secret.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.scheme() {
            "file" => write!(f, "file://{}", self.0.path()),
            _ => self.0.origin().ascii_serialization().fmt(f),
        }
    }
}

/// Where the file is, if this is a `file://` URL: such a server is a folder that is laid out like a server's paths.
pub(super) fn local_path(url: &Url) -> Option<PathBuf> {
    Some(url).filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// A file that can be asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(pub Vec<u8>, pub Artifact);

impl Key {
    pub(super) fn id(&self) -> String {
        hex::encode(&self.0)
    }

    pub(super) fn kind(&self) -> &'static str {
        match self.1 {
            Artifact::Debug => "debuginfo",
            Artifact::Executable => "executable",
        }
    }

    /// Fails, with the reason, unless `file` is the one that this key asks for.
    pub(super) fn check(&self, file: &Elf) -> Result<(), &'static str> {
        match self.1 {
            _ if !file.is_whole() => Err("sent a file that is cut short"),
            _ if file.build_id != self.0 => Err("sent a file with another build id"),
            Artifact::Executable if !file.has_code() => Err("sent a binary without its code"),
            Artifact::Debug if !file.has_debug_sections() => Err("sent a file with no debug information"),
            _ => Ok(()),
        }
    }
}

/// The `Name: value` lines of `DEBUGINFOD_HEADERS_FILE`.
pub(super) fn headers(text: &str) -> Vec<(String, String)> {
    let pairs = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once(':'));
    let pairs = pairs.map(|(name, value)| (name.trim(), value.trim()));
    // One line that is no header, such as a comment, would make every request fail.
    let pairs = pairs.filter(|(name, _)| !name.starts_with('#') && HeaderName::try_from(*name).is_ok());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_the_credentials_and_a_message_does_not() {
        let server = Server::parse("https://me:secret@host:8002/secret/?key=secret").unwrap();
        let url = server.url(&Key(vec![0xab, 1], Artifact::Executable));
        assert_eq!(url.as_str(), "https://me:secret@host:8002/secret/buildid/ab01/executable?key=secret");
        let url = server.source_url(&[1], r"/c++/%2e%2e\a?.c");
        assert_eq!(url.path(), "/secret/buildid/01/source/c%2B%2B/%252e%252e%5Ca%3F.c");
        assert_eq!(server.to_string(), "https://host:8002");
        assert_eq!(Server::parse("localhost:8002").unwrap().to_string(), "http://localhost:8002");
        for wrong in ["ftp://me:secret@host", "http://me:secret@host:port", "http://secret:1/x@host"] {
            assert!(Server::parse(wrong).is_err_and(|error| !error.to_string().contains("secret")));
        }
    }
}
