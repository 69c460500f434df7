//! The private CA that `tests/run` makes, and TLS in front of a mock.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::proxy::Proxy;
use super::setting;

/// `ca.pem` has signed the servers' certificate, and `other-ca.pem` has not.
pub fn file(name: &str) -> PathBuf {
    Path::new(&setting("TUSLOCK_TEST_TLS")).join(name)
}

/// An https URL that leads to `mock` until the test ends.
pub async fn in_front_of(mock: &Proxy) -> String {
    let certificate = CertificateDer::from_pem_file(file("public.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(file("private.key")).unwrap();
    #[expect(deprecated, reason = "ring is the one crypto library that is built")]
    let config = ServerConfig::builder_with_provider(ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor =
        TlsAcceptor::from(Arc::new(config.with_single_cert(vec![certificate], key).unwrap()));
    let behind = mock.endpoint.trim_start_matches("http://").trim_end_matches('/').to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, behind) = (acceptor.accept(socket), behind.clone());
            tokio::spawn(async move {
                let mut plain = TcpStream::connect(behind).await?;
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut plain).await
            });
        }
    });
    url
}
