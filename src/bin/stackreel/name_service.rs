//! Keeps a statically linked glibc from loading the host's name service modules.
//!
//! To look up users, groups and hosts, glibc loads the modules that `/etc/nsswitch.conf` lists. Those belong to
//! the host's version of glibc, and can crash a program that contains another. From 2.34 on, the modules `files`
//! and `dns` are built in.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    /// Declared in `<nss.h>`. It replaces a line of `/etc/nsswitch.conf` for this process.
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// It must be called before there is a second thread.
pub fn use_built_in_modules() {
    for (database, services) in
        [(c"passwd", c"files"), (c"group", c"files"), (c"initgroups", c"files"), (c"hosts", c"files dns")]
    {
        // SAFETY: both strings end in a zero and are static, and no other thread is looking up a name.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
