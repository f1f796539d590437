//! The CPUs that are online.

use std::io;

pub(in crate::sources) fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| io::Error::new(error.kind(), format!("{path}: {error}")))
}
