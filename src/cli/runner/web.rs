//! The parsing and encoding behind `data/script/web.js`.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use rquickjs::prelude::Func;
use rquickjs::{Ctx, Object};
use url::{Url, form_urlencoded, quirks};

/// The parts of a URL, after one of them has been set. A value that does not fit is ignored, as in a browser.
fn url(
    text: String,
    base: Option<String>,
    part: String,
    value: String,
) -> Option<HashMap<&'static str, String>> {
    let base = base.as_deref().map(Url::parse).transpose().ok()?;
    let url = &mut Url::options().base_url(base.as_ref()).parse(&text).ok()?;
    match part.as_str() {
        "protocol" => quirks::set_protocol(url, &value).unwrap_or_default(),
        "username" => quirks::set_username(url, &value).unwrap_or_default(),
        "password" => quirks::set_password(url, &value).unwrap_or_default(),
        "host" => quirks::set_host(url, &value).unwrap_or_default(),
        "hostname" => quirks::set_hostname(url, &value).unwrap_or_default(),
        "port" => quirks::set_port(url, &value).unwrap_or_default(),
        "pathname" => quirks::set_pathname(url, &value),
        "search" => quirks::set_search(url, &value),
        "hash" => quirks::set_hash(url, &value),
        _ => {}
    }
    let parts = [
        ("href", quirks::href(url)),
        ("origin", &quirks::origin(url)),
        ("protocol", quirks::protocol(url)),
        ("username", quirks::username(url)),
        ("password", quirks::password(url)),
        ("host", quirks::host(url)),
        ("hostname", quirks::hostname(url)),
        ("port", quirks::port(url)),
        ("pathname", quirks::pathname(url)),
        ("search", quirks::search(url)),
        ("hash", quirks::hash(url)),
    ];
    Some(parts.iter().map(|(name, text)| (*name, (*text).into())).collect())
}

fn parse_query(text: String) -> Vec<Vec<String>> {
    form_urlencoded::parse(text.strip_prefix('?').unwrap_or(&text).as_bytes())
        .map(|(name, value)| vec![name.into(), value.into()])
        .collect()
}

fn write_query(pairs: Vec<Vec<String>>) -> String {
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs.iter().filter_map(|pair| pair.first().zip(pair.get(1))))
        .finish()
}

pub(super) fn host<'js>(ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
    let host = Object::new(ctx.clone())?;
    host.set("url", Func::from(url))?;
    host.set("parseQuery", Func::from(parse_query))?;
    host.set("writeQuery", Func::from(write_query))?;
    host.set("encode", Func::from(String::into_bytes))?;
    host.set("decode", Func::from(|bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned()))?;
    host.set("toBase64", Func::from(|bytes: Vec<u8>| STANDARD.encode(bytes)))?;
    host.set("fromBase64", Func::from(|text: String| STANDARD_NO_PAD.decode(text).ok()))?;
    Ok(host)
}
