/* Writes a file's path as /proc/PID/fd would for the current task, which the kernel's `d_path` does.
 * That is closed to tracepoints, so this walks dentries and mounts. */
#pragma once

#include "io_text.h"

/* A `struct path`. */
struct position {
    u64 mount;
    u64 dentry;
};

struct walk {
    struct position position;
    struct position root;
    u64 start;
    u64 is_whole;
};

struct walker {
    struct scratch *scratch;
    struct walk *walk;
};

static long walk_up(u64 index, struct walker *walker) {
    (void)index;
    struct walk *walk = walker->walk;
    struct vfsmount___io *visible = (void *)walk->position.mount;
    struct dentry___io *dentry = (void *)walk->position.dentry;
    walk->is_whole = 1;
    if (walk->position.dentry == walk->root.dentry && walk->position.mount == walk->root.mount) {
        return 1;
    }
    if (dentry == READ(visible->mnt_root)) {
        struct mount___io *mount = (void *)((char *)visible - OFFSET(struct mount___io, mnt));
        struct mount___io *parent = READ(mount->mnt_parent);
        walk->position = (struct position){(u64)&parent->mnt, (u64)READ(mount->mnt_mountpoint)};
        walk->is_whole = parent == mount;
        return parent == mount;
    }
    walk->is_whole = 0;
    walk->position.dentry = (u64)READ(dentry->d_parent);
    u64 length = READ(dentry->d_name.hash_len) >> 32;
    if (walk->position.dentry == (u64)dentry || !length || length >= walk->start - (PATH_END - PATH_MAX)) {
        return 1;
    }
    walk->start -= length + 1;
    char *to = text_at(walker->scratch, walk->start);
    *to = '/';
    OPAQUE(length);
    bpf_probe_read_kernel(to + 1, length & (PATH_MAX - 1), READ(dentry->d_name.name));
    return 0;
}

/* Writes the name of a file that is in no folder at `to`, and returns its length with the zero. */
INLINE long write_pseudo_path(char *to, struct dentry___io *dentry) {
    enum { ROOM = 320, PIPES = 0x50495045, ANONYMOUS = 0x09041934 };
    enum { NAMESPACES = 0x6e736673, PIDS = 0x50494446, DMA_BUFFERS = 0x444d4142 };
    struct super_block___io *file_system = READ(dentry->d_sb);
    struct inode___io *inode = READ(dentry->d_inode);
    u64 magic = READ(file_system->s_magic);
    u64 values[] = {(u64)READ(dentry->d_name.name), READ(inode->i_ino)};
    if (magic == PIPES) {
        return bpf_snprintf(to, ROOM, "pipe:[%lu]", values + 1, 8);
    }
    if (magic == SOCKETS) {
        return bpf_snprintf(to, ROOM, "socket:[%lu]", values + 1, 8);
    }
    if (magic == ANONYMOUS) {
        return bpf_snprintf(to, ROOM, "anon_inode:%s", values, 8);
    }
    if (magic == PIDS) {
        return bpf_snprintf(to, ROOM, "anon_inode:[pidfd]", values, 0);
    }
    if (magic == NAMESPACES) {
        struct ns_common___io *namespace = READ(inode->i_private);
        struct proc_ns_operations___io *kind = READ(namespace->ops);
        values[0] = (u64)READ(kind->name);
        return bpf_snprintf(to, ROOM, "%s:[%lu]", values, 16);
    }
    if (magic == DMA_BUFFERS) {
        return bpf_snprintf(to, ROOM, "/dmabuf:", values, 0);
    }
    return bpf_snprintf(to, ROOM, "/%s (deleted)", values, 8);
}

/* Writes the path into a scratch, and returns where it ends and, in the upper half, where it begins. */
SEPARATE u64 write_path(u32 name, u64 mount, u64 entry) {
    struct walker walker = {.scratch = scratch_of(name)};
    if (!walker.scratch) {
        return 0;
    }
    char *end = walker.scratch->bytes + PATH_END;
    struct dentry___io *dentry = (void *)entry;
    struct dentry_operations___io *operations = READ(dentry->d_op);
    int is_top = READ(dentry->d_parent) == dentry;
    int is_mounted = is_top && READ(((struct vfsmount___io *)mount)->mnt_root) == dentry;
    if (operations && READ(operations->d_dname) && !is_mounted) {
        return (u64)PATH_END << 32 | (PATH_END + ((write_pseudo_path(end, dentry) - 1) & 511));
    }

    struct walk *walk = walker.walk = (struct walk *)(walker.scratch + 1) - 1;
    struct fs_struct___io *folders = current_task()->fs;
    *walk = (struct walk){
        {mount, entry}, {(u64)READ(folders->root.mnt), (u64)READ(folders->root.dentry)}, PATH_END, 0};
    bpf_loop(PATH_MAX, walk_up, &walker, 0);
    u64 start = walk->start;
    if (!walk->is_whole) {
        struct ellipsis {
            char bytes[3];
        };
        start -= sizeof(struct ellipsis);
        *(struct ellipsis *)text_at(walker.scratch, start) = (struct ellipsis){"…"};
    } else if (start == PATH_END) {
        *text_at(walker.scratch, --start) = '/';
    }
    int is_deleted = !is_top && !READ(dentry->d_hash.pprev);
    long remark = is_deleted ? bpf_snprintf(end, 16, " (deleted)", 0, 0) - 1 : 0;
    return start << 32 | (PATH_END + remark);
}
