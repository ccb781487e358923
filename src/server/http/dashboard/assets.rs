//! The page's files, and the headers that keep recorded text from running in it.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

use crate::server::http::Web;

/// Trusted Types make every assignment of markup throw, so text can only arrive as text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const PAGE: &str = include_str!("../../../../data/dashboard/index.html");

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)*) => {
        &[$($((
            concat!("/assets/", $name),
            concat!($kind, "; charset=utf-8"),
            include_str!(concat!("../../../../data/dashboard/", $name)),
        )),+),*]
    };
}

const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": "icon.svg";
    "text/css": "style.css";
    "text/javascript": "api.js", "approvals.js", "catalogue.js", "dom.js", "main.js", "memory.js",
        "overview.js", "sessions.js", "sign-in.js", "work.js";
};

pub(super) fn routes() -> Router<Arc<Web>> {
    let pages = ["/", "/dashboard", "/approvals", "/login"];
    let pages = pages.map(|path| (path, "text/html; charset=utf-8", PAGE));
    pages.iter().chain(ASSETS).fold(Router::new(), |router, &(path, kind, text)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    })
}

pub(super) async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}
