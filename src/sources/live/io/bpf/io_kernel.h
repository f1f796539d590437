/* The kernel's types for files, sockets and seccomp.
 * A type's name counts up to its `___`, so these add to those of `kernel.h`. */
#pragma once

#include "kernel.h"

typedef unsigned short u16;
typedef long long s64;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr___io {
    u64 hash_len;
    const char *name;
};

struct hlist_bl_node___io {
    void **pprev;
};

struct dentry_operations___io {
    void *d_dname;
};

struct super_block___io {
    unsigned long s_magic;
};

struct inode___io {
    unsigned long i_ino;
    void *i_private;
};

struct dentry___io {
    struct hlist_bl_node___io d_hash;
    struct dentry___io *d_parent;
    struct qstr___io d_name;
    struct inode___io *d_inode;
    struct dentry_operations___io *d_op;
    struct super_block___io *d_sb;
};

struct vfsmount___io {
    struct dentry___io *mnt_root;
};

struct mount___io {
    struct mount___io *mnt_parent;
    struct dentry___io *mnt_mountpoint;
    struct vfsmount___io mnt;
};

struct path___io {
    struct vfsmount___io *mnt;
    struct dentry___io *dentry;
};

struct file___io {
    struct path___io f_path;
    struct inode___io *f_inode;
    void *f_op;
    u32 f_flags;
};

struct fdtable___io {
    u32 max_fds;
    struct file___io **fd;
    unsigned long *close_on_exec;
};

struct files_struct___io {
    struct fdtable___io *fdt;
};

struct fs_struct___io {
    struct path___io root;
    struct path___io pwd;
};

struct proc_ns_operations___io {
    const char *name;
};

struct ns_common___io {
    struct proc_ns_operations___io *ops;
};

struct in6_addr___io {
    u8 bytes[16];
};

struct sock_common___io {
    u32 skc_daddr;
    u32 skc_rcv_saddr;
    u16 skc_dport;
    u16 skc_num;
    u16 skc_family;
    struct in6_addr___io skc_v6_daddr;
    struct in6_addr___io skc_v6_rcv_saddr;
};

struct sock___io {
    u16 sk_type;
    u16 sk_protocol;
};

struct socket___io {
    struct sock___io *sk;
};

struct socket_alloc___io {
    struct inode___io vfs_inode;
};

struct sockaddr_un___io {
    u16 sun_family;
};

struct unix_address___io {
    int len;
    struct sockaddr_un___io name[];
};

struct unix_sock___io {
    struct unix_address___io *addr;
    struct sock___io *peer;
};

struct mm_struct___io {
    unsigned long env_end;
};

struct action_cache___io {
    unsigned long allow_native[1];
};

struct seccomp_filter___io {
    struct action_cache___io cache;
};

struct seccomp___io {
    struct seccomp_filter___io *filter;
};

struct task_struct___io {
    struct seccomp___io seccomp;
    struct mm_struct___io *mm;
    char comm[16];
    u64 self_exec_id;
    struct fs_struct___io *fs;
    struct files_struct___io *files;
    void *cgroups;
};

#pragma clang attribute pop

enum { BPF_F_MMAPABLE = 1 << 10 };

/* The magic number of the file system that sockets are in. */
enum { SOCKETS = 0x534f434b };

HELPER(114, long, bpf_probe_read_user_str, void *to, u32 size, u64 from);
HELPER(165, long, bpf_snprintf, char *to, u32 size, const char *format, u64 *values, u32 values_size);

#define OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define HAS_FIELD(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)

INLINE struct task_struct___io *current_task(void) { return (void *)bpf_get_current_task_btf(); }
