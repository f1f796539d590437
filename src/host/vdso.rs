//! This process's own vdso. The kernel gives all 64-bit processes the same, so it serves for any.

use std::sync::{Arc, LazyLock};

use object::read::elf::FileHeader;
use object::{NativeEndian, elf};

use crate::pipeline::Contents;

pub(crate) const VDSO: &str = "[vdso]";

pub(crate) fn own_vdso() -> Option<Arc<dyn Contents>> {
    static BYTES: LazyLock<Option<Arc<Vec<u8>>>> = LazyLock::new(|| {
        // SAFETY: the address is 0 or that of a whole ELF image, which is constant, mapped for the
        // life of the process, and ends in its section headers.
        unsafe {
            let start = libc::getauxval(libc::AT_SYSINFO_EHDR) as *const elf::FileHeader64<NativeEndian>;
            let (header, endian) = (start.as_ref()?, NativeEndian::default());
            let size = header.e_shoff(endian)
                + u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
            Some(Arc::new(std::slice::from_raw_parts(start.cast::<u8>(), size as usize).to_vec()))
        }
    });
    BYTES.clone().map(|bytes| bytes as _)
}
