//! Which user is at the other end of a loopback connection.
//!
//! TCP has no `SO_PEERCRED`, so this looks the client's socket up through `sock_diag(7)`. That takes
//! microseconds, where `/proc/net/tcp` lists every socket of the machine and may skip some.

use std::fs::read_to_string;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};

use bytemuck::{Pod, Zeroable};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::geteuid;
use tokio::net::TcpStream;

const ROOT: u32 = 0;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LOOPBACK_INTERFACE: u32 = 1;
/// `ESTABLISHED`, and the two `FIN_WAIT`s of a client that has finished sending.
const CONNECTED_STATES: [u8; 3] = [1, 4, 5];

/// The client of one connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    User(u32),
    /// The client has closed its socket, or the socket is not this kernel's.
    Unknown,
    /// The kernel could not be asked, as when this process has no descriptor left.
    LookupFailed(io::ErrorKind),
}

impl Peer {
    pub fn of(stream: &TcpStream) -> Self {
        let (Ok(client), Ok(server)) = (stream.peer_addr(), stream.local_addr()) else {
            return Self::Unknown;
        };
        match look_up(client, server) {
            Ok(socket) => {
                let [_, state, ..] = socket.status;
                // A closed socket has no inode, and may be reported as root's. If the client's is
                // gone altogether, the kernel answers with any listener on its port.
                let is_open = socket.inode != 0 && CONNECTED_STATES.contains(&state);
                // After a reset, someone else's connection may have taken the same two ports.
                let is_same_connection = stream.peer_addr().is_ok();
                if is_open && is_same_connection { Self::User(socket.uid) } else { Self::Unknown }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Unknown,
            Err(error) => Self::LookupFailed(error.kind()),
        }
    }

    pub fn is_this_user_or_root(self) -> bool {
        matches!(self, Self::User(uid) if trusted_uids().contains(&uid))
    }
}

/// Fails, and says why, unless the kernel can tell this listener's own user from the others.
pub fn check_kernel(listener: &TcpListener) -> io::Result<()> {
    let socket = look_up(listener.local_addr()?, (Ipv6Addr::UNSPECIFIED, 0).into())
        .map_err(|error| io::Error::other(format!("sock_diag: {error}")))?;
    if socket.inode == 0 || socket.uid != geteuid().as_raw() {
        return Err(io::Error::other("sock_diag does not give a socket's owner"));
    }
    match uid_of_unmapped_users().filter(|uid| trusted_uids().contains(uid)) {
        Some(uid) => Err(io::Error::other(format!("its user namespace shows others as {uid} too"))),
        None => Ok(()),
    }
}

fn trusted_uids() -> [u32; 2] {
    [geteuid().as_raw(), ROOT]
}

/// The uid that this user namespace shows for every user that it does not map. `None` if it maps all.
fn uid_of_unmapped_users() -> Option<u32> {
    let map = read_to_string("/proc/self/uid_map").unwrap_or_default();
    let counts = map.lines().filter_map(|line| line.split_whitespace().nth(2)?.parse::<u64>().ok());
    let overflow = read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
    (counts.sum::<u64>() < u32::MAX.into()).then(|| overflow.trim().parse().unwrap_or(65_534))
}

/// The TCP socket that is bound to `local` and connected to `remote`, which is zeros for a listener.
fn look_up(local: SocketAddr, remote: SocketAddr) -> io::Result<Reply> {
    // An IPv6 socket with a mapped address is filed under IPv4.
    let is_ipv4 = local.ip().to_canonical().is_ipv4();
    let request = Request {
        header: Header {
            length: size_of::<Request>() as u32,
            kind: SOCK_DIAG_BY_FAMILY,
            flags: libc::NLM_F_REQUEST as u16,
            ..Zeroable::zeroed()
        },
        family: if is_ipv4 { libc::AF_INET } else { libc::AF_INET6 } as u8,
        protocol: libc::IPPROTO_TCP as u8,
        states: u32::MAX,
        id: SocketId {
            ports: [local, remote].map(|address| address.port().to_be()),
            addresses: [local, remote].map(|address| padded(address.ip())),
            interface: LOOPBACK_INTERFACE,
            cookie: [u32::MAX; 2],
        },
        ..Zeroable::zeroed()
    };
    let protocol = Some(netlink::SOCK_DIAG);
    let flags = SocketFlags::CLOEXEC;
    let kernel = net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
    net::send(&kernel, bytemuck::bytes_of(&request), SendFlags::empty())?;
    // The kernel has answered by the time `send` returns. Optional attributes are cut off.
    let mut reply = Reply::zeroed();
    net::recv(&kernel, bytemuck::bytes_of_mut(&mut reply), RecvFlags::DONTWAIT)?;
    if reply.header.kind == SOCK_DIAG_BY_FAMILY {
        return Ok(reply);
    }
    // An error reply has a negated error number in place of the status.
    Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(reply.status)))
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip.to_canonical() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// `nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// `inet_diag_sockid`. Each pair has the socket's own end first, in network byte order.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SocketId {
    ports: [u16; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// `inet_diag_req_v2`, behind its header.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    header: Header,
    family: u8,
    protocol: u8,
    extensions: u8,
    padding: u8,
    states: u32,
    id: SocketId,
}

/// `inet_diag_msg`, behind its header.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Reply {
    header: Header,
    /// The socket's family, state, timer and retransmits.
    status: [u8; 4],
    id: SocketId,
    expires: u32,
    queued: [u32; 2],
    uid: u32,
    inode: u32,
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpStream as Client};
    use std::time::Duration;

    use tokio::io::AsyncReadExt;

    use super::*;

    fn connect() -> (Client, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        check_kernel(&listener).unwrap();
        let client = Client::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        accepted.set_nonblocking(true).unwrap();
        (client, TcpStream::from_std(accepted).unwrap())
    }

    #[tokio::test]
    async fn a_client_that_has_only_finished_sending_is_known() {
        let (client, mut server) = connect();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(Peer::of(&server), Peer::User(geteuid().as_raw()));
    }

    #[tokio::test]
    async fn a_client_that_has_closed_is_unknown() {
        let (client, mut server) = connect();
        drop(client);
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(Peer::of(&server), Peer::Unknown);
    }

    #[tokio::test]
    async fn a_client_that_has_reset_is_not_taken_for_a_listener_on_its_port() {
        let (client, mut server) = connect();
        let address = client.local_addr().unwrap();
        net::sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        drop(client);
        server.read(&mut [0]).await.unwrap_err();
        let _listener = TcpListener::bind(address).unwrap();
        assert_eq!(Peer::of(&server), Peer::Unknown);
    }
}
