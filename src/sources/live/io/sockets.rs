//! Formats the address by which a socket is known, from the `struct socket_name` of `bpf/io_sockets.h`.

use std::net::{IpAddr, SocketAddr};

use super::layout::{SocketName, TCP, UDP};
use crate::sources::live::ebpf::assemble::split;

/// Such as `tcp:10.0.0.1:80`, `udp:local:[::]:53`, `unix:/run/a.sock` or `unix:@abstract`.
pub(super) fn format(bytes: &[u8]) -> Option<String> {
    let (name, address) = split::<SocketName>(bytes)?;
    let protocol = match name.protocol {
        TCP => "tcp",
        UDP => "udp",
        _ => return Some(format!("unix:{}", unix_name(address))),
    };
    let (port, address) = address.split_first_chunk()?;
    let host = match i32::from(name.family) {
        libc::AF_INET => IpAddr::from(*address.first_chunk::<4>()?),
        // The flow label comes first.
        _ => IpAddr::from(*address.get(4..)?.first_chunk::<16>()?).to_canonical(),
    };
    let side = if name.is_local == 0 { "" } else { "local:" };
    Some(format!("{protocol}:{side}{}", SocketAddr::new(host, u16::from_be_bytes(*port))))
}

/// A path ends at a zero. An [abstract name](https://man7.org/linux/man-pages/man7/unix.7.html) begins with
/// one, and is written as in `/proc/net/unix`, without the zeros that pad it.
fn unix_name(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    match text.strip_prefix('\0') {
        Some(name) => format!("@{}", name.trim_end_matches('\0').replace('\0', "@")),
        None => text.split('\0').next().unwrap_or_default().into(),
    }
}

/// Whether `part` may occur in what [`format`](format()) makes of an address, other than within a Unix socket's path.
pub(super) fn may_be_in_address(part: &str) -> bool {
    let is_in_word = ["tcp", "udp", "unix", "local"].iter().any(|word| word.contains(part));
    is_in_word
        || part.contains([':', '@'])
        || part.chars().all(|it| it.is_ascii_hexdigit() || ".[]".contains(it))
}
