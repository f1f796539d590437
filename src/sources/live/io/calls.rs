//! The table of file calls: their names, their numbers on each architecture, and their arguments.

use super::layout::{
    Call, IS_TRACED, MAPS, MOVES_FILES, NO_ARGUMENT, Operand, POINTS_TO_FLAGS, RETURNS_BYTES, RETURNS_FILE,
    RETURNS_MESSAGES, WORKING_FOLDER,
};

/// The columns of this machine's own calls, and of those that its 32-bit programs make.
pub(super) const COLUMNS: &[usize] = if cfg!(target_arch = "aarch64") { &[1] } else { &[0, 2] };

/// The architecture lacks the call.
pub(super) const NONE: u16 = u16::MAX;

const ABSENT: Operand = Operand { base: NO_ARGUMENT, name: NO_ARGUMENT };
const NOTHING: Call = Call {
    traits: IS_TRACED,
    flags: NO_ARGUMENT,
    numbering_argument: NO_ARGUMENT,
    numbering_bit: 0,
    operands: [ABSENT; 2],
};
const DATA: Call = fd(0).with(RETURNS_BYTES);
/// A call that is not reported, but that invalidates cached paths, such as `mount`.
const UNTRACED: Call = Call { traits: MOVES_FILES, ..NOTHING };

/// A call on a path that is relative to a descriptor. These helpers take the indices of arguments.
const fn at(base: u8, name: u8) -> Call {
    Call { operands: [Operand { base, name }, ABSENT], ..NOTHING }
}

const fn fd(index: u8) -> Call {
    at(index, NO_ARGUMENT)
}

const fn name(index: u8) -> Call {
    at(WORKING_FOLDER, index)
}

const fn text(index: u8) -> Call {
    at(NO_ARGUMENT, index)
}

impl Call {
    const fn with(self, traits: u8) -> Self {
        Self { traits: self.traits | traits, ..self }
    }

    const fn to(self, second: Self) -> Self {
        Self { operands: [self.operands[0], second.operands[0]], ..self }
    }

    /// If this bit of this argument is set, the operand is a registered io_uring's index, and no descriptor.
    const fn unless_registered(self, numbering_argument: u8, numbering_bit: u8) -> Self {
        Self { numbering_argument, numbering_bit, ..self }
    }

    const fn opens(self, flags: u8) -> Self {
        Self { flags, ..self.with(RETURNS_FILE) }
    }
}

/// The calls whose tracepoints have another name than their manual page.
pub(super) const TRACEPOINTS: &[(&str, &str)] =
    &[("stat", "newstat"), ("lstat", "newlstat"), ("fstat", "newfstat"), ("sendfile", "sendfile64")];

/// The name, the numbers on x86-64, aarch64 and i386, and the arguments.
pub(super) const CALLS: &[(&str, [u16; 3], Call)] = &[
    // Opening and closing
    ("open", [2, NONE, 5], name(0).opens(1)),
    ("creat", [85, NONE, 8], name(0).with(RETURNS_FILE)),
    ("openat", [257, 56, 295], at(0, 1).opens(2)),
    ("openat2", [437, 437, 437], at(0, 1).opens(2).with(POINTS_TO_FLAGS)),
    ("open_tree", [428, 428, 428], at(0, 1)),
    ("open_tree_attr", [467, 467, 467], at(0, 1)),
    ("open_by_handle_at", [304, 265, 342], NOTHING.opens(2)),
    ("name_to_handle_at", [303, 264, 341], at(0, 1)),
    ("close", [3, 57, 6], fd(0)),
    ("dup", [32, 23, 41], fd(0)),
    ("dup2", [33, NONE, 63], fd(0)),
    ("dup3", [292, 24, 330], fd(0)),
    ("fcntl", [72, 25, 55], fd(0)),
    ("fcntl64", [NONE, NONE, 221], fd(0)),
    ("close_range", [436, 436, 436], NOTHING),
    // Moving bytes
    ("read", [0, 63, 3], DATA),
    ("readv", [19, 65, 145], DATA),
    ("pread64", [17, 67, 180], DATA),
    ("preadv", [295, 69, 333], DATA),
    ("preadv2", [327, 286, 378], DATA),
    ("write", [1, 64, 4], DATA),
    ("writev", [20, 66, 146], DATA),
    ("pwrite64", [18, 68, 181], DATA),
    ("pwritev", [296, 70, 334], DATA),
    ("pwritev2", [328, 287, 379], DATA),
    ("recvfrom", [45, 207, 371], DATA),
    ("recvmsg", [47, 212, 372], DATA),
    ("sendto", [44, 206, 369], DATA),
    ("sendmsg", [46, 211, 370], DATA),
    ("vmsplice", [278, 75, 316], DATA),
    ("getdents", [78, NONE, 141], DATA),
    ("getdents64", [217, 61, 220], DATA),
    ("recvmmsg", [299, 243, 337], fd(0).with(RETURNS_MESSAGES)),
    ("recvmmsg_time64", [NONE, NONE, 417], fd(0).with(RETURNS_MESSAGES)),
    ("sendmmsg", [307, 269, 345], fd(0).with(RETURNS_MESSAGES)),
    ("sendfile", [40, 71, 187], fd(1).to(fd(0)).with(RETURNS_BYTES)),
    ("sendfile64", [NONE, NONE, 239], fd(1).to(fd(0)).with(RETURNS_BYTES)),
    ("copy_file_range", [326, 285, 377], DATA.to(fd(2))),
    ("splice", [275, 76, 313], DATA.to(fd(2))),
    ("tee", [276, 77, 315], DATA.to(fd(1))),
    ("readlink", [89, NONE, 85], name(0).with(RETURNS_BYTES)),
    ("readlinkat", [267, 78, 305], at(0, 1).with(RETURNS_BYTES)),
    // Positions, sizes, caches and locks
    ("lseek", [8, 62, 19], fd(0)),
    ("_llseek", [NONE, NONE, 140], fd(0)),
    ("fsync", [74, 82, 118], fd(0)),
    ("fdatasync", [75, 83, 148], fd(0)),
    ("syncfs", [306, 267, 344], fd(0)),
    ("sync_file_range", [277, 84, 314], fd(0)),
    ("ftruncate", [77, 46, 93], fd(0)),
    ("ftruncate64", [NONE, NONE, 194], fd(0)),
    ("fallocate", [285, 47, 324], fd(0)),
    ("fadvise64", [221, 223, 250], fd(0)),
    ("fadvise64_64", [NONE, NONE, 272], fd(0)),
    ("readahead", [187, 213, 225], fd(0)),
    ("cachestat", [451, 451, 451], fd(0)),
    ("flock", [73, 32, 143], fd(0)),
    ("ioctl", [16, 29, 54], fd(0)),
    ("truncate", [76, 45, 92], name(0)),
    ("truncate64", [NONE, NONE, 193], name(0)),
    ("sync", [162, 81, 36], NOTHING),
    ("mmap", [9, 222, NONE], fd(4).with(MAPS)),
    ("mmap2", [NONE, NONE, 192], fd(4).with(MAPS)),
    // Attributes
    ("stat", [4, NONE, 106], name(0)),
    ("stat64", [NONE, NONE, 195], name(0)),
    ("lstat", [6, NONE, 107], name(0)),
    ("lstat64", [NONE, NONE, 196], name(0)),
    ("statfs", [137, 43, 99], name(0)),
    ("statfs64", [NONE, NONE, 268], name(0)),
    ("access", [21, NONE, 33], name(0)),
    ("chmod", [90, NONE, 15], name(0)),
    ("chown", [92, NONE, 182], name(0)),
    ("chown32", [NONE, NONE, 212], name(0)),
    ("lchown", [94, NONE, 16], name(0)),
    ("lchown32", [NONE, NONE, 198], name(0)),
    ("utime", [132, NONE, 30], name(0)),
    ("utimes", [235, NONE, 271], name(0)),
    ("getxattr", [191, 8, 229], name(0)),
    ("lgetxattr", [192, 9, 230], name(0)),
    ("setxattr", [188, 5, 226], name(0)),
    ("lsetxattr", [189, 6, 227], name(0)),
    ("listxattr", [194, 11, 232], name(0)),
    ("llistxattr", [195, 12, 233], name(0)),
    ("removexattr", [197, 14, 235], name(0)),
    ("lremovexattr", [198, 15, 236], name(0)),
    ("fstat", [5, 80, 108], fd(0)),
    ("fstat64", [NONE, NONE, 197], fd(0)),
    ("fstatfs", [138, 44, 100], fd(0)),
    ("fstatfs64", [NONE, NONE, 269], fd(0)),
    ("fchmod", [91, 52, 94], fd(0)),
    ("fchown", [93, 55, 95], fd(0)),
    ("fchown32", [NONE, NONE, 207], fd(0)),
    ("fgetxattr", [193, 10, 231], fd(0)),
    ("fsetxattr", [190, 7, 228], fd(0)),
    ("flistxattr", [196, 13, 234], fd(0)),
    ("fremovexattr", [199, 16, 237], fd(0)),
    ("newfstatat", [262, 79, NONE], at(0, 1)),
    ("fstatat64", [NONE, NONE, 300], at(0, 1)),
    ("statx", [332, 291, 383], at(0, 1)),
    ("faccessat", [269, 48, 307], at(0, 1)),
    ("faccessat2", [439, 439, 439], at(0, 1)),
    ("fchmodat", [268, 53, 306], at(0, 1)),
    ("fchmodat2", [452, 452, 452], at(0, 1)),
    ("fchownat", [260, 54, 298], at(0, 1)),
    ("futimesat", [261, NONE, 299], at(0, 1)),
    ("utimensat", [280, 88, 320], at(0, 1)),
    ("utimensat_time64", [NONE, NONE, 412], at(0, 1)),
    ("getxattrat", [464, 464, 464], at(0, 1)),
    ("setxattrat", [463, 463, 463], at(0, 1)),
    ("listxattrat", [465, 465, 465], at(0, 1)),
    ("removexattrat", [466, 466, 466], at(0, 1)),
    ("file_getattr", [468, 468, 468], at(0, 1)),
    ("file_setattr", [469, 469, 469], at(0, 1)),
    // Names and folders. A symbolic link's second operand is its text.
    ("rename", [82, NONE, 38], name(0).to(name(1)).with(MOVES_FILES)),
    ("renameat", [264, 38, 302], at(0, 1).to(at(2, 3)).with(MOVES_FILES)),
    ("renameat2", [316, 276, 353], at(0, 1).to(at(2, 3)).with(MOVES_FILES)),
    ("link", [86, NONE, 9], name(0).to(name(1))),
    ("linkat", [265, 37, 303], at(0, 1).to(at(2, 3))),
    ("symlink", [88, NONE, 83], name(1).to(text(0))),
    ("symlinkat", [266, 36, 304], at(1, 2).to(text(0))),
    ("unlink", [87, NONE, 10], name(0).with(MOVES_FILES)),
    ("rmdir", [84, NONE, 40], name(0).with(MOVES_FILES)),
    ("chroot", [161, 51, 61], name(0).with(MOVES_FILES)),
    ("unlinkat", [263, 35, 301], at(0, 1).with(MOVES_FILES)),
    ("mkdir", [83, NONE, 39], name(0)),
    ("mknod", [133, NONE, 14], name(0)),
    ("chdir", [80, 49, 12], name(0)),
    ("mkdirat", [258, 34, 296], at(0, 1)),
    ("mknodat", [259, 33, 297], at(0, 1)),
    ("fchdir", [81, 50, 133], fd(0)),
    // Asynchronous I/O
    ("io_setup", [206, 0, 245], NOTHING),
    ("io_destroy", [207, 1, 246], NOTHING),
    ("io_submit", [209, 2, 248], NOTHING),
    ("io_cancel", [210, 3, 249], NOTHING),
    ("io_getevents", [208, 4, 247], NOTHING),
    ("io_pgetevents", [333, 292, 385], NOTHING),
    ("io_pgetevents_time64", [NONE, NONE, 416], NOTHING),
    ("io_uring_setup", [425, 425, 425], NOTHING),
    ("io_uring_enter", [426, 426, 426], fd(0).unless_registered(3, 4)),
    ("io_uring_register", [427, 427, 427], fd(0).unless_registered(1, 31)),
    // File systems and the kernel
    ("fsconfig", [431, 431, 431], fd(0)),
    ("quotactl_fd", [443, 443, 443], fd(0)),
    ("finit_module", [313, 273, 350], fd(0)),
    ("fspick", [433, 433, 433], at(0, 1)),
    ("mount_setattr", [442, 442, 442], at(0, 1)),
    ("fanotify_mark", [301, 263, NONE], at(3, 4)),
    ("fanotify_mark", [NONE, NONE, 339], at(4, 5)),
    ("syslog", [103, 116, 103], NOTHING),
    ("mount", [165, 40, 21], UNTRACED),
    ("umount", [NONE, NONE, 22], UNTRACED),
    ("umount2", [166, 39, 52], UNTRACED),
    ("move_mount", [429, 429, 429], UNTRACED),
    ("pivot_root", [155, 41, 217], UNTRACED),
    ("setns", [308, 268, 346], UNTRACED),
];
