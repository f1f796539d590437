//! The kernels on which the BPF programs must not run.
//!
//! From Linux 5.19 on, `copy_from_user_nofault` could take `vmap_area_lock`. A program that reads a stack in
//! a timer's interrupt then spins for ever if the interrupted code holds that lock, and so does every CPU that
//! wants it next. The fix is in 6.4, 6.3.10 and 6.1.36, and cannot be probed for without the risk of a hang.
//! See <https://github.com/parca-dev/parca-agent/issues/1675> and commit d319f344561d of Linux.

use crate::linux::procfs;

/// The upstream release that a kernel was built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{}.{}.{}", _0[0], _0[1], _0[2])]
pub struct KernelVersion([u32; 3]);

impl KernelVersion {
    /// That of the running kernel.
    pub fn running() -> Option<Self> {
        let (release, build) = procfs::kernel_release();
        Self::parse(&release, &build)
    }

    /// Parses `uname -r` and the build's description. Debian and Ubuntu keep the patch level of `release` at
    /// 0, and give the true one in `uname -v` and in `/proc/version_signature`.
    fn parse(release: &str, build: &str) -> Option<Self> {
        let own = versions(release).next()?;
        let of_build = versions(build).filter(|it| own[2] == 0 && it[..2] == own[..2]);
        Some(Self(of_build.fold(own, Ord::max)))
    }

    /// Why stackreel loads no BPF program into this kernel, if that could deadlock it.
    pub fn deadlock(self) -> Option<String> {
        let is_affected = matches!(self.0, [5, 19, _] | [6, 0 | 2, _] | [6, 1, 0..=35] | [6, 3, 0..=9]);
        is_affected.then(|| {
            format!("reading stacks with it can deadlock Linux {self}; 6.1.36, 6.3.10 and 6.4 have the fix")
        })
    }
}

/// Each run of two or more numbers with dots between them.
fn versions(text: &str) -> impl Iterator<Item = [u32; 3]> {
    text.split(|it: char| !it.is_ascii_digit() && it != '.').filter_map(|run| {
        let mut numbers = run.split('.').map(|it| it.parse().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
    })
}

#[cfg(test)]
mod tests {
    use super::KernelVersion;

    #[test]
    fn only_kernels_that_are_known_to_be_sound_pass() {
        for (release, build, is_affected) in [
            ("5.14.0-427.13.1.el9_4.x86_64", "#1 SMP PREEMPT_DYNAMIC", false),
            ("5.18.19", "", false),
            ("5.19.0-50-generic", "#50-Ubuntu SMP Ubuntu 5.19.0-50.50-generic 5.19.17", true),
            ("6.0.19", "", true),
            ("6.1-rc3", "", true),
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", true),
            ("6.1.0-10-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.38-2 (2023-07-27)", false),
            ("6.1.0-40-amd64", "#1 SMP", true),
            ("6.1.0-rpi7-rpi-v8", "#1 SMP PREEMPT Debian 1:6.1.63-1+rpt1 (2023-11-24)", false),
            ("6.1.0-1036-oem", "#36-Ubuntu SMP Ubuntu 6.1.0-1036.36-oem 6.1.69", false),
            ("6.1.25-37.47.amzn2023.x86_64", "#1 SMP, built with 6.1.99", true),
            ("6.1.35", "", true),
            ("6.1.36", "", false),
            ("6.2.0-39-generic", "#40~22.04.1-Ubuntu SMP Ubuntu 6.2.0-39.40~22.04.1-generic 6.2.16", true),
            ("6.3.9-arch1-1", "", true),
            ("6.3.10", "", false),
            ("6.4.0", "", false),
            ("6.12.1+deb12-cloud-amd64", "", false),
        ] {
            let version = KernelVersion::parse(release, build).unwrap();
            assert_eq!(version.deadlock().is_some(), is_affected, "{release} as {version}");
        }
    }
}
