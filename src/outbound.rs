//! The one client for URLs that others supply. Unless the operator allows more, it speaks only
//! https, and only to public addresses: checked on what is dialled, and at each redirect.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, Url};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Debug, thiserror::Error)]
pub enum OutboundError {
    #[error("it is not an http or https URL")]
    NotUrl,
    #[error(
        "{0} is a private address, or not https; a person can allow those with EVOKORE_HTTP_ALLOW_PRIVATE=true"
    )]
    Closed(String),
    #[error("it redirects too often, or from https to http")]
    Redirects,
    #[error("it is over {} KiB", .0 >> 10)]
    TooLarge(u64),
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for OutboundError {
    fn from(error: reqwest::Error) -> Self {
        let own =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
                .find_map(|error| error.downcast_ref::<Self>())
                .cloned();
        own.unwrap_or_else(|| Self::Failed(explain(error)))
    }
}

/// The error with its causes, and without the URL, which may hold a secret.
pub fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_reserved = matches!(
                address.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_reserved
                || address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || address.is_documentation())
        }
        // Global unicast, without the ranges that carry an IPv4 address.
        IpAddr::V6(address) => {
            matches!(address.segments(), [0x2000..0x4000, ..])
                && !matches!(address.segments(), [0x2002, ..] | [0x2001, 0 | 0xdb8, ..])
        }
    }
}

struct System;

impl Resolve for System {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            Ok(Box::new(
                tokio::net::lookup_host((name.as_str(), 0)).await?.collect::<Vec<_>>().into_iter(),
            ) as Addrs)
        })
    }
}

/// The addresses that it gives are the ones that are dialled, so a name cannot change in between.
struct Checked(Arc<dyn Resolve>, Gate);

impl Resolve for Checked {
    fn resolve(&self, name: Name) -> Resolving {
        let (closed, admits) = (OutboundError::Closed(name.as_str().into()), self.1.admits);
        let found = self.0.resolve(name);
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = found.await?.collect();
            if addresses.iter().all(|address| admits(address.ip())) {
                Ok(Box::new(addresses.into_iter()) as Addrs)
            } else {
                Err(closed.into())
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Gate {
    admits: fn(IpAddr) -> bool,
    allows_http: bool,
    redirects: bool,
}

impl Gate {
    /// An address in the URL itself never reaches the resolver.
    fn check(self, url: &Url) -> Result<(), OutboundError> {
        let host = url
            .host_str()
            .filter(|_| ["http", "https"].contains(&url.scheme()))
            .ok_or(OutboundError::NotUrl)?;
        let is_open = host.trim_matches(['[', ']']).parse().map_or(true, self.admits)
            && (self.allows_http || url.scheme() == "https");
        is_open.then_some(()).ok_or_else(|| OutboundError::Closed(host.into()))
    }
}

#[derive(Clone)]
pub struct Outbound {
    client: Client,
    gate: Gate,
}

impl Outbound {
    pub fn shared(allows_private: bool) -> Result<Self, OutboundError> {
        Self::cached(allows_private, true)
    }

    /// For a request that must reach only the URL that it names. A redirect is its answer.
    pub fn without_redirects(allows_private: bool) -> Result<Self, OutboundError> {
        Self::cached(allows_private, false)
    }

    fn cached(allows_private: bool, redirects: bool) -> Result<Self, OutboundError> {
        static CLIENTS: [OnceLock<Result<Outbound, OutboundError>>; 4] =
            [const { OnceLock::new() }; 4];
        let gate = if allows_private {
            Gate { admits: |_| true, allows_http: true, redirects }
        } else {
            Gate { admits: is_public, allows_http: false, redirects }
        };
        CLIENTS[usize::from(allows_private) * 2 + usize::from(redirects)]
            .get_or_init(|| Self::new(gate, Arc::new(System), allows_private))
            .clone()
    }

    /// A proxy would do the dialling, unchecked.
    fn new(
        gate: Gate,
        resolver: Arc<dyn Resolve>,
        takes_proxy: bool,
    ) -> Result<Self, OutboundError> {
        let redirects = Policy::custom(move |attempt| {
            let is_downgrade = attempt.url().scheme() == "http"
                && attempt.previous().iter().any(|url| url.scheme() == "https");
            match gate.check(attempt.url()) {
                Err(error) => attempt.error(error),
                Ok(()) if is_downgrade || attempt.previous().len() > MAX_REDIRECTS => {
                    attempt.error(OutboundError::Redirects)
                }
                Ok(()) => attempt.follow(),
            }
        });
        let builder = Client::builder()
            .dns_resolver(Arc::new(Checked(resolver, gate)))
            .redirect(if gate.redirects { redirects } else { Policy::none() })
            .referer(false)
            .timeout(PATIENCE);
        Ok(Self { client: if takes_proxy { builder } else { builder.no_proxy() }.build()?, gate })
    }

    /// The request has a time limit of 30 seconds, unless it is given another.
    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, OutboundError> {
        let url = Url::parse(url).map_err(|_| OutboundError::NotUrl)?;
        self.gate.check(&url).map(|()| self.client.request(method, url))
    }

    pub async fn get(&self, url: &str, limit: u64) -> Result<Vec<u8>, OutboundError> {
        read_body(self.request(Method::GET, url)?.send().await?.error_for_status()?, limit).await
    }
}

pub async fn read_body(mut response: Response, limit: u64) -> Result<Vec<u8>, OutboundError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() as u64 > limit {
            return Err(OutboundError::TooLarge(limit));
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn only_addresses_of_the_open_internet_are_public() {
        let is_public = |text: &str| is_public(text.parse().unwrap());
        for closed in "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.0.1 172.31.0.1 192.168.1.1 224.0.0.1 :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: fc00::1 fe80::1".split(' ') {
            assert!(!is_public(closed), "{closed}");
        }
        assert!(["100.128.0.1", "172.32.0.1", "2a00::1"].into_iter().all(is_public));
    }

    /// `open.test` is the test's server, and every other name an address that is closed.
    struct Names;

    impl Resolve for Names {
        fn resolve(&self, name: Name) -> Resolving {
            let address = if name.as_str() == "open.test" { "127.0.0.1:0" } else { "[::1]:0" };
            Box::pin(async move { Ok(Box::new([address.parse().unwrap()].into_iter()) as Addrs) })
        }
    }

    #[tokio::test]
    async fn names_literals_and_redirects_are_all_checked() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut head = [0; 1000];
                let len = stream.read(&mut head).await.unwrap();
                let reply = match str::from_utf8(&head[..len])
                    .unwrap()
                    .split(' ')
                    .nth(1)
                    .unwrap()
                    .strip_prefix("/to/")
                {
                    Some(host) => format!("302 Found\r\nlocation: http://{host}:{port}/"),
                    None => "200 OK".into(),
                };
                stream
                    .write_all(
                        format!("HTTP/1.1 {reply}\r\nconnection: close\r\n\r\nbody").as_bytes(),
                    )
                    .await
                    .unwrap();
            }
        });
        let client = |allows_http| {
            Outbound::new(
                Gate { admits: |address| address.is_ipv4(), allows_http, redirects: true },
                Arc::new(Names),
                false,
            )
            .unwrap()
        };
        let get = async |host: &str, path: &str, allows_http| {
            client(allows_http).get(&format!("http://{host}:{port}{path}"), 100).await
        };
        assert_eq!(get("open.test", "/to/open.test", true).await.unwrap(), b"body");
        for (host, path, allows_http) in [
            ("closed.test", "/", true),
            ("[::1]", "/", true),
            ("open.test", "/to/closed.test", true),
            ("open.test", "/to/[::1]", true),
            ("open.test", "/", false),
        ] {
            assert!(
                matches!(get(host, path, allows_http).await, Err(OutboundError::Closed(_))),
                "{host}{path}"
            );
        }
    }
}
