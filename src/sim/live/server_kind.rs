//! What differs between the kinds of server, as a client sees them.

/// One kind of server.
pub struct ServerKind {
    /// `None` if we do not know the server.
    pub name: Option<&'static str>,
    /// How the server's list of extensions begins. Each server has its own order.
    extensions: &'static str,
    /// Whether a request that waits for a lock stops every other request of the same process. We
    /// then keep such waits short and few.
    pub(super) waiters_freeze_it: bool,
    /// What to do if two replicas accept the same bytes.
    pub remedy_for_overlaps: &'static str,
    /// What to do if a silent client keeps its upload for too long.
    pub remedy_for_silence: &'static str,
    /// A known fault of several replicas that shows only behind a load balancer.
    pub fault_behind_a_balancer: Option<&'static str>,
}

pub(super) const UNKNOWN: ServerKind = ServerKind {
    name: None,
    extensions: "",
    waiters_freeze_it: false,
    remedy_for_overlaps: "Give the replicas a lock that they share, or send all requests for an upload to the same replica.",
    remedy_for_silence: "Set a shorter read timeout in the server or in its proxy, such as client_body_timeout in nginx.",
    fault_behind_a_balancer: None,
};

pub(super) const TUSPYSERVER: ServerKind = ServerKind {
    name: Some("tuspyserver"),
    extensions: "creation,creation-defer-length,creation-with-upload,expiration",
    waiters_freeze_it: true,
    remedy_for_overlaps: "tuspyserver goes on without a lock if it cannot write the folder .locks, and has none up to version 4.1.10. Upgrade it, and let every replica write that folder. tuslock doctor checks it.",
    remedy_for_silence: "tuspyserver waits for a silent client without end. Put a proxy with a read timeout before it, such as nginx with client_body_timeout.",
    ..UNKNOWN
};

static KNOWN: [ServerKind; 4] = [
    ServerKind {
        name: Some("tusd"),
        extensions: "creation,creation-with-upload,termination",
        remedy_for_overlaps: "With a cloud store, tusd locks in its own memory. Run one replica, or send all requests for an upload to the same replica. On disk, all replicas must share one host, one pid namespace and one user.",
        remedy_for_silence: "Lower tusd's -network-timeout, or -timeout in tusd 1.x. tusd 2 also hands an upload over as soon as its client comes back.",
        ..UNKNOWN
    },
    ServerKind {
        name: Some("tus-java-server"),
        extensions: "creation,creation-defer-length,checksum",
        remedy_for_overlaps: "With version 1.x, send all requests for an upload to the same replica, because it loses its lock when a client's retries alternate between replicas. Also use a file system whose locks work between hosts, and the same major version on each replica. tuslock doctor checks the mount.",
        fault_behind_a_balancer: Some(
            "tus-java-server 1.x loses its lock when a client's retries alternate between replicas, and this run did not try that. To test it, run again with the URL of your load balancer.",
        ),
        remedy_for_silence: "This server lets go only when the silent connection ends. Lower the read timeout: connectionTimeout in Tomcat, or client_body_timeout in nginx.",
        ..UNKNOWN
    },
    TUSPYSERVER,
    ServerKind {
        name: Some("node"),
        extensions: "creation,creation-with-upload,creation-defer-length,termination",
        remedy_for_overlaps: "Node's server locks in its own memory. Give all replicas one shared locker, or send all requests for an upload to the same replica.",
        ..UNKNOWN
    },
];

impl ServerKind {
    /// Returns the kind of server that announces these `extensions`.
    pub(super) fn of(extensions: &str) -> &'static Self {
        KNOWN.iter().find(|known| extensions.starts_with(known.extensions)).unwrap_or(&UNKNOWN)
    }
}
