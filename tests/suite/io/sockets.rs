//! A call on a socket has its peer's address.

use super::traced::{Traced, assert_sums};
use crate::support::*;

const CALLS: &str = "-trace-syscalls connect,accept,listen,write,sendto,sendmsg,recvfrom,recvmsg";

/// The call, bytes and address of the rows that contain `part`. Each number that the program printed with a
/// name is replaced by that name.
fn rows(traced: &Traced, part: &str, scenario: &str) -> Vec<String> {
    let (rows, printed) = traced.rows(&format!("{CALLS} -path {part} -- ./syscalls {scenario}"));
    let line = |row: &serde_json::Value| {
        let path = row["path"].as_str().unwrap();
        let (start, end) = path.split_at(path.rfind([':', '@']).unwrap() + 1);
        let name = printed.lines().find_map(|line| line.strip_suffix(&format!(" {end}")));
        format!("{} {} {start}{}", row["call"].as_str().unwrap(), row["bytes"], name.unwrap_or(end))
    };
    rows.iter().map(line).collect()
}

/// Each version of IP that works here, with its loopback address.
fn versions() -> impl Iterator<Item = (u8, &'static str)> {
    let has_ipv6 = requires("IPv6 on loopback", std::net::UdpSocket::bind("[::1]:0").is_ok());
    [(4, "127.0.0.1")].into_iter().chain(has_ipv6.then_some((6, "[::1]")))
}

#[test]
fn both_ends_of_a_tcp_connection_and_a_child_that_inherits_one_have_their_peers() {
    let Some(traced) = Traced::with_syscalls() else { return };
    for (version, host) in versions() {
        let mut rows = rows(&traced, host, &format!("tcp{version}"));
        // The read may end before the child's write does.
        rows[3..].sort();
        let expected = [
            "listen 0 tcp:local:HOST:SERVER",
            "connect 0 tcp:HOST:SERVER",
            "accept 0 tcp:HOST:CLIENT",
            "recvfrom 5 tcp:HOST:CLIENT",
            "write 5 tcp:HOST:SERVER",
        ];
        assert_eq!(rows, expected.map(|it| it.replace("HOST", host)));
    }
}

#[test]
fn a_datagram_has_the_address_that_it_goes_to_or_comes_from() {
    let Some(traced) = Traced::with_syscalls() else { return };
    for (version, host) in versions() {
        let expected = [
            "sendto 1 udp:HOST:ONE",
            "sendmsg 2 udp:HOST:TWO",
            "recvfrom 1 udp:HOST:SENDER",
            "recvmsg 2 udp:HOST:SENDER",
            "connect 0 udp:HOST:ONE",
            "write 3 udp:HOST:ONE",
            "connect 0 udp:HOST:TWO",
            "write 4 udp:HOST:TWO",
            "recvfrom 3 udp:local:HOST:ONE",
            "recvfrom 4 udp:local:HOST:TWO",
        ];
        assert_eq!(
            rows(&traced, "udp", &format!("udp{version}")),
            expected.map(|it| it.replace("HOST", host))
        );
    }
}

#[test]
fn a_unix_socket_has_its_path_or_its_abstract_name() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let calls = ["accept 0", "connect 0", "listen 0", "recvfrom 5", "write 5"];
    for (part, name) in [("named.", "named.sock"), ("@", "@PID")] {
        let mut rows = rows(&traced, part, "unix");
        rows.sort();
        assert_eq!(rows, calls.map(|call| format!("{call} unix:{name}")));
        std::fs::remove_file(traced.path("named.sock")).unwrap();
    }
    assert_eq!(
        traced.columns("errno path", "-tps connect -path absent -- ./syscalls unix"),
        ["ENOENT unix:absent.sock"]
    );
}

#[test]
fn a_connection_that_was_made_before_the_run_has_its_peer() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let server = traced.serve("./syscalls", "serve");
    let sums = traced.sums(&format!("-pid {} -duration 1 -trace-syscalls write -fields path", server.pid()));
    let port = traced.text("port");
    assert_eq!(sums.keys().collect::<Vec<_>>(), [&format!("tcp:127.0.0.1:{port}")]);
}

#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_the_oldest_kernel_gives_addresses_last_calls_and_empty_names() {
    let Some(traced) = Traced::with_syscalls().filter(|_| has_guest()) else { return };
    let script = "./stackreel io -trace-families all -o run.reel -- ./syscalls unix";
    traced.in_guest(KERNELS[0], script, &[]).ok();
    let sums = |words: &str| traced.sums(&format!("-ior run.reel {words}"));
    assert_sums(&sums("-path named -fields path -count bytes"), &[("unix:named.sock", 10)]);
    assert_sums(&sums("-tps exit_group -fields tracepoint"), &[("exit_group", 3)]);
    // glibc's `fstat` is a `newfstatat` with an empty name.
    assert_sums(&sums("-path [bad -fields tracepoint"), &[]);
}
