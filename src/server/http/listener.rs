//! Accepting connections, and what every request must pass before it is routed.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::Response;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Problem, Web, mcp, text};
use crate::config::{HttpSettings, read_file};
use crate::server::{ServeError, Server};

const MAX_CONNECTIONS: usize = 4096;
/// For a handshake, for a request's head, and for an idle connection.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);
const BODY_PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// But for MCP, whose body is read only once its caller is known.
const MAX_BODY_BYTES: usize = 256 << 10;

fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let read =
        |path: &Path| read_file(path)?.ok_or_else(|| format!("{} does not exist", path.display()));
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(read(chain)?.as_bytes()).flatten().collect();
    if certificates.is_empty() {
        return Err(format!("{} has no PEM certificate", chain.display()));
    }
    let key = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| format!("{} has no unencrypted PEM key", key.display()))?;
    let builder = ServerConfig::builder_with_provider(
        tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions();
    let config = builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key));
    Ok(Arc::new(config.map_err(|error| format!("the certificate cannot be used: {error}"))?).into())
}

pub(super) async fn open(
    server: &Arc<Server>,
    settings: HttpSettings,
) -> Result<Arc<Web>, ServeError> {
    let HttpSettings { host, port, .. } = &settings;
    let unusable =
        |error| ServeError::Http(format!("{host}:{port} cannot be listened on: {error}"));
    let wanted: Vec<_> = tokio::net::lookup_host((host.trim_matches(['[', ']']), *port))
        .await
        .map_err(unusable)?
        .collect();
    let tls = settings
        .tls
        .as_ref()
        .map(|(chain, key)| acceptor(chain, key))
        .transpose()
        .map_err(ServeError::Http)?;
    if tls.is_none()
        && !settings.is_behind_proxy
        && !wanted.iter().all(|address| address.ip().is_loopback())
    {
        return Err(ServeError::Http(format!(
            "on {host}, tokens would cross the network in the clear. Set EVOKORE_HTTP_TLS_CERT and EVOKORE_HTTP_TLS_KEY, or EVOKORE_HTTP_BEHIND_PROXY=true if a proxy provides TLS"
        )));
    }
    let listener = TcpListener::bind(&wanted[..]).await.map_err(unusable)?;
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    let url = settings
        .public_url
        .clone()
        .unwrap_or_else(|| format!("http{}://{address}", if tls.is_some() { "s" } else { "" }));
    let (channels, failures, keys, oauth, logins) = Default::default();
    let web = Arc::new(Web {
        server: Arc::clone(server),
        settings,
        url,
        channels,
        failures,
        keys,
        oauth,
        logins,
    });
    let router = super::routes()
        .layer(middleware::from_fn_with_state(Arc::clone(&web), screen))
        .with_state(Arc::clone(&web));
    tokio::spawn(server.stopping.clone().run_until_cancelled_owned(accept(listener, tls, router)));
    tokio::spawn(
        server
            .stopping
            .clone()
            .run_until_cancelled_owned(mcp::forget_old_sessions(Arc::clone(&web))),
    );
    Ok(web)
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&room).acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (tls, router) = (tls.clone(), router.clone());
        tokio::spawn(async move {
            match tls {
                None => converse(stream, peer, router).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HEAD_PATIENCE, tls.accept(stream)).await {
                        converse(stream, peer, router).await;
                    }
                }
            }
            drop(place);
        });
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        router.call(request)
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES);
    let _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

/// A web page can make a browser send requests here, but only under a name or an origin of its own.
fn is_ours(settings: &HttpSettings, headers: &HeaderMap) -> bool {
    let Some(authority) = text(headers, "host")
        .and_then(|host| host.to_lowercase().parse::<Authority>().ok())
        .filter(|host| !host.as_str().contains('@'))
    else {
        return false;
    };
    let public = settings
        .public_url
        .as_deref()
        .and_then(|url| url.split_once("://")?.1.parse::<Authority>().ok());
    let host = authority.host().trim_matches(['[', ']']);
    let is_open_bind = settings.host.parse::<IpAddr>().is_ok_and(|bound| bound.is_unspecified());
    let is_known =
        host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || is_open_bind)
            || ["localhost", &settings.host].contains(&host)
            || public.is_some_and(|public| public.host() == authority.host())
            || settings.allowed_hosts.iter().any(|allowed| allowed == host);
    let is_own = |origin: &str| {
        Some(origin) == settings.public_url.as_deref()
            || origin.split_once("://").is_some_and(|(_, from)| authority == *from)
    };
    is_known && headers.get("origin").is_none_or(|origin| origin.to_str().is_ok_and(is_own))
}

pub(super) async fn read_body(
    headers: &HeaderMap,
    body: Body,
    limit: usize,
) -> Result<Bytes, Problem> {
    let too_large = || {
        Problem(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body may have at most {} KiB", limit >> 10),
        )
    };
    if text(headers, "content-length").and_then(|length| length.parse::<usize>().ok()) > Some(limit)
    {
        return Err(too_large());
    }
    let read = timeout(BODY_PATIENCE, axum::body::to_bytes(body, limit)).await;
    read.map_err(|_| {
        Problem(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_PATIENCE:?}"))
    })?
    .map_err(|_| too_large())
}

async fn screen(
    State(web): State<Arc<Web>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !is_ours(&web.settings, request.headers()) {
        return Err(Problem(StatusCode::FORBIDDEN, "the Host or the Origin is not this server's; its operator can name it in EVOKORE_PUBLIC_URL".into()));
    }
    let (head, mut body) = request.into_parts();
    if head.uri.path() != mcp::PATH {
        body = read_body(&head.headers, body, MAX_BODY_BYTES).await?.into();
    }
    Ok(next.run(Request::from_parts(head, body)).await)
}
