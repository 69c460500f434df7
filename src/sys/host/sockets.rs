//! Lists and destroys TCP sockets in any network namespace, through netlink as `ss` does.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, SystemTime};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use netlink_packet_sock_diag::constants::{
    AF_INET, AF_INET6, IPPROTO_TCP, TCP_CLOSE_WAIT, TCP_LISTEN,
};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags,
};
use netlink_packet_sock_diag::{SockDiagDestroy, SockDiagMessage};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::sched::{CloneFlags, setns};

use crate::lock::{Connection, Timestamp};

/// Each netlink message starts at a multiple of this number of bytes.
const ALIGNMENT: usize = 4;

/// A netlink connection to the kernel's table of sockets in one network namespace.
pub(super) struct SocketTable(netlink_sys::Socket);

/// A socket that listens or is connected.
pub(super) struct Socket {
    report: InetResponse,
    /// When the kernel wrote `report`. The report gives each time as "so many milliseconds ago",
    /// counted from this moment.
    reported_at: Timestamp,
}

impl SocketTable {
    /// Opens the socket table of the network namespace of the process `pid`.
    pub fn of(pid: i32) -> io::Result<Self> {
        let open = || netlink_sys::Socket::new(NETLINK_SOCK_DIAG).map(Self);
        let theirs = format!("/proc/{pid}/ns/net");
        if fs::read_link(&theirs)? == fs::read_link("/proc/self/ns/net")? {
            return open();
        }
        let namespace = File::open(theirs)?;
        // Enter the namespace on a temporary thread, so that our other threads are not affected.
        // The netlink socket stays in the namespace in which it was created.
        thread::scope(|scope| {
            let enter_and_open = || {
                setns(&namespace, CloneFlags::CLONE_NEWNET)?;
                open()
            };
            let opening = thread::Builder::new().spawn_scoped(scope, enter_and_open)?;
            opening.join().map_err(|_| io::Error::other("a thread ended early"))?
        })
    }

    /// Lists the IPv4 and IPv6 TCP sockets in the namespace that are listening or connected.
    pub fn sockets(&self) -> io::Result<Vec<Socket>> {
        let mut sockets = Vec::new();
        for (family, any_socket) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())]
        {
            sockets.extend(self.ask(NLM_F_DUMP, request(family, any_socket))?);
        }
        Ok(sockets)
    }

    /// Resets the connection at both ends. The socket's id includes a number that the kernel never
    /// reuses (the "cookie"). So this cannot affect a newer socket with the same addresses.
    pub fn destroy(&self, socket: &Socket) -> io::Result<()> {
        let header = &socket.report.header;
        let destroy = SockDiagDestroy::new(request(header.family, header.socket_id.clone()));
        self.ask(NLM_F_ACK, destroy).map(drop)
    }

    /// Sends a netlink request, and collects the sockets in the kernel's reply.
    fn ask(&self, flags: u16, request: impl NetlinkSerializable) -> io::Result<Vec<Socket>> {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | flags;
        let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);

        let mut sockets = Vec::new();
        // The reply arrives in batches. The kernel prepares each batch during our previous system
        // call: the first batch during `send`, and each later batch during the previous `recv`. So
        // we note the time before each call, and use that time for the batch that the call
        // prepares.
        let mut reported_at = SystemTime::now().into();
        let no_flags = 0;
        self.0.send(&bytes, no_flags)?;
        loop {
            let next_reported_at = SystemTime::now().into();
            let (batch, _) = self.0.recv_from_full()?;
            let mut rest = batch.as_slice();
            while !rest.is_empty() {
                let reply = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
                let length = (reply.header.length as usize).next_multiple_of(ALIGNMENT);
                rest = rest.get(length.max(ALIGNMENT)..).unwrap_or_default();
                match reply.payload {
                    NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(report)) => {
                        sockets.push(Socket { report: *report, reported_at });
                    }
                    NetlinkPayload::Done(done) => return unless_failed(done.code, sockets),
                    NetlinkPayload::Error(error) => {
                        return unless_failed(error.raw_code(), sockets);
                    }
                    _ => {}
                }
            }
            reported_at = next_reported_at;
        }
    }
}

/// Builds the netlink request for the TCP sockets that match `socket_id`, with their traffic
/// statistics.
fn request(family: u8, socket_id: SocketId) -> SockDiagMessage {
    SockDiagMessage::InetRequest(InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::INFO,
        states: StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT | StateFlags::LISTEN,
        socket_id,
    })
}

/// Converts a netlink result code to a `Result`. Zero means success, and gives `Ok(value)`. Any
/// other code is an error number with a minus sign.
fn unless_failed<T>(negated_errno: i32, value: T) -> io::Result<T> {
    if negated_errno == 0 { Ok(value) } else { Err(io::Error::from_raw_os_error(-negated_errno)) }
}

impl Socket {
    /// The socket's inode number, by which `/proc/PID/fd` refers to the socket.
    pub fn inode(&self) -> u64 {
        self.report.header.inode.into()
    }

    pub fn is_listening(&self) -> bool {
        self.report.header.state == TCP_LISTEN
    }

    /// The address and port of this host's end of the socket.
    pub fn local(&self) -> SocketAddr {
        let id = &self.report.header.socket_id;
        SocketAddr::new(id.source_address.to_canonical(), id.source_port)
    }

    /// Describes the socket's connection. Returns `None` for a listening socket, or if the kernel
    /// sent no TCP statistics.
    ///
    /// The caller inspects a process repeatedly. `first_seen_in_inspection` is the number of the
    /// inspection that first found this socket, and is only copied into the result.
    pub fn connection(&self, first_seen_in_inspection: u32) -> Option<Connection> {
        // `nlas` are the netlink attributes of the report. One of them has the TCP statistics.
        let InetResponse { header, nlas } = &self.report;
        let info = nlas.iter().filter(|_| !self.is_listening()).find_map(|nla| match nla {
            Nla::TcpInfo(info) => Some(info),
            _ => None,
        })?;
        let id = &header.socket_id;
        let silent_for = Duration::from_millis(info.last_data_recv.into());
        Some(Connection {
            local: self.local(),
            peer: SocketAddr::new(id.destination_address.to_canonical(), id.destination_port),
            inode: self.inode(),
            last_received_at: self.reported_at - silent_for,
            silent_for,
            bytes_received: info.bytes_received,
            last_sent_at: self.reported_at - Duration::from_millis(info.last_data_sent.into()),
            bytes_sent: info.bytes_sent.saturating_sub(info.bytes_retrans),
            // `has_queue` says that the server still has work to do on the connection. This
            // includes `CLOSE_WAIT`: the peer has closed its side, but the server has not.
            has_queue: header.recv_queue > 0
                || header.send_queue > 0
                || header.state == TCP_CLOSE_WAIT,
            first_seen_in_inspection,
        })
    }
}
