/* Finds the address that a socket is known by: its peer's, or else its own. `sockets.rs` formats it. */
#pragma once

#include "io_text.h"

enum protocol { NO_PROTOCOL, TCP, UDP, UNIX };
enum { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10 };

/* How much of a `sockaddr` is of interest, for each of those. */
enum { UNIX_BYTES = 110, INET_BYTES = 8, INET6_BYTES = 24 };

struct socket_name {
    u16 protocol;
    u16 is_local;
    /* A `sockaddr` of any of those. */
    union {
        struct {
            u16 family;
            u16 port;
            u32 ipv4;
            u8 ipv6[16];
        };
        char bytes[128];
    };
};

enum { BEFORE_ADDRESS = __builtin_offsetof(struct socket_name, bytes) };

INLINE struct socket_name *socket_name_in(struct scratch *scratch) {
    return (struct socket_name *)(scratch->bytes + PATH_END);
}

/* The socket that a server accepts has the address of the one that listens, so both ends find that. */
INLINE u64 name_unix_socket(struct socket_name *name, struct unix_sock___io *own) {
    if (!HAS_FIELD(struct unix_sock___io, addr)) {
        return 0;
    }
    struct unix_sock___io *peer = (void *)READ(own->peer);
    struct unix_address___io *address = peer ? READ(peer->addr) : 0;
    if (!address) {
        name->is_local = 1;
        address = READ(own->addr);
    }
    u64 length = address ? (u32)READ(address->len) : 0;
    OPAQUE(length);
    return length && !bpf_probe_read_kernel(name->bytes, length % sizeof(name->bytes), &address->name)
               ? length
               : 0;
}

INLINE u64 name_ip_socket(struct socket_name *name, struct sock_common___io *common) {
    name->port = READ(common->skc_dport);
    name->is_local = !name->port;
    if (name->is_local) {
        name->port = __builtin_bswap16(READ(common->skc_num));
    }
    if (name->family == AF_INET) {
        u32 own = READ(common->skc_rcv_saddr), peer = READ(common->skc_daddr);
        name->ipv4 = name->is_local ? own : peer;
        return name->port ? INET_BYTES : 0;
    }
    if (!HAS_FIELD(struct sock_common___io, skc_v6_daddr)) {
        return 0;
    }
    /* Else clang chooses between the two relocations themselves, and makes code that cannot be loaded. */
    void *own = &common->skc_v6_rcv_saddr, *peer = &common->skc_v6_daddr;
    OPAQUE(own);
    OPAQUE(peer);
    name->ipv4 = 0;
    bpf_probe_read_kernel(name->ipv6, sizeof(name->ipv6), name->is_local ? own : peer);
    return name->port ? INET6_BYTES : 0;
}

/* Writes a file's `socket_name` into a scratch, and returns its length, or 0 if the file has no address. */
SEPARATE u64 name_socket(u32 scratch_name, u64 entry) {
    enum { SOCK_STREAM = 1, SOCK_DGRAM = 2, IPPROTO_TCP = 6, IPPROTO_UDP = 17, IPPROTO_MPTCP = 262 };
    struct scratch *scratch = scratch_of(scratch_name);
    if (!scratch) {
        return 0;
    }
    struct socket_name *name = socket_name_in(scratch);
    name->protocol = NO_PROTOCOL;
    name->is_local = 0;
    struct dentry___io *dentry = (void *)entry;
    struct super_block___io *file_system = READ(dentry->d_sb);
    if (READ(file_system->s_magic) != SOCKETS) {
        return 0;
    }
    /* The kernel allocates a socket and its inode together. */
    struct socket___io *socket =
        (void *)((char *)READ(dentry->d_inode) - OFFSET(struct socket_alloc___io, vfs_inode));
    struct sock___io *sock = READ(socket->sk);
    struct sock_common___io *common = (void *)sock;
    u64 length = 0;
    name->family = READ(common->skc_family);
    if (name->family == AF_UNIX) {
        name->protocol = UNIX;
        length = name_unix_socket(name, (void *)sock);
    } else if (name->family == AF_INET || name->family == AF_INET6) {
        u16 type = READ(sock->sk_type), protocol = READ(sock->sk_protocol);
        if (type == SOCK_STREAM && (protocol == IPPROTO_TCP || protocol == IPPROTO_MPTCP)) {
            name->protocol = TCP;
        } else if (type == SOCK_DGRAM && protocol == IPPROTO_UDP) {
            name->protocol = UDP;
        }
        length = name->protocol ? name_ip_socket(name, common) : 0;
    }
    return length ? BEFORE_ADDRESS + length : 0;
}

/* Reads the `sockaddr` that a call was given or has returned into `name`, whose protocol is set. Returns
 * the length of `name`, or 0 if that is no address for the protocol. */
INLINE u64 read_address(struct socket_name *name, u64 address, u64 length) {
    length = MIN(length, UNIX_BYTES);
    OPAQUE(length);
    if (length <= sizeof(name->family) ||
        bpf_probe_read_user(name->bytes, length % sizeof(name->bytes), address)) {
        return 0;
    }
    if (name->protocol == UNIX) {
        return name->family == AF_UNIX ? BEFORE_ADDRESS + length : 0;
    }
    u64 needed = name->family == AF_INET ? INET_BYTES : name->family == AF_INET6 ? INET6_BYTES : ~0ULL;
    return length >= needed ? BEFORE_ADDRESS + needed : 0;
}
