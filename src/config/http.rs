//! The server's variables on HTTP and sign-in.

use std::path::PathBuf;
use std::time::Duration;

use super::Environment;
use super::settings::Variables;

#[derive(Clone, Debug)]
pub struct HttpSettings {
    pub is_on: bool,
    pub host: String,
    pub port: u16,
    /// The certificate chain and its key, as PEM files.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub is_behind_proxy: bool,
    /// Where callers reach the server, without a slash at its end.
    pub public_url: Option<String>,
    pub allowed_hosts: Vec<String>,
    pub session_life: Duration,
    pub static_token: Option<String>,
    /// With its role.
    pub dashboard_token: Option<(String, String)>,
    pub jwt: Option<JwtSettings>,
    pub allows_private: bool,
}

#[derive(Clone, Debug)]
pub struct JwtSettings {
    pub keys_url: String,
    pub issuer: String,
    pub audience: String,
}

impl HttpSettings {
    pub fn from_environment(env: &Environment) -> Result<Self, String> {
        let vars = Variables(env);
        let needed = |name: &str, by: &str| {
            vars.text(name).ok_or_else(|| format!("EVOKORE_{by} also needs EVOKORE_{name}"))
        };
        let jwt = |keys_url| {
            Ok::<_, String>(JwtSettings {
                keys_url,
                issuer: needed("OAUTH_ISSUER", "OAUTH_JWKS_URI")?,
                audience: needed("OAUTH_AUDIENCE", "OAUTH_JWKS_URI")?,
            })
        };
        if vars.word("AUTH_MODE").as_deref() == Some("jwt") {
            needed("OAUTH_JWKS_URI", "AUTH_MODE=jwt")?;
        }
        for by in
            ["OAUTH_ISSUER", "OAUTH_AUDIENCE"].into_iter().filter(|by| vars.text(by).is_some())
        {
            needed("OAUTH_JWKS_URI", by)?;
        }
        let public_url = vars.text("PUBLIC_URL").map(|text| {
            let url = url::Url::parse(&text).ok().filter(|url| url.has_host() && url.path() == "/");
            url.map(|url| url.origin().ascii_serialization())
                .ok_or("EVOKORE_PUBLIC_URL must be an origin, such as https://evokore.example.com")
        });
        // These open the server up, so only a plain yes counts.
        let is_true = |name| super::is_yes(vars.text(name));
        Ok(Self {
            is_on: is_true("HTTP_MODE"),
            host: vars.text("HTTP_HOST").unwrap_or("127.0.0.1".into()),
            port: vars
                .text("HTTP_PORT")
                .map_or(Ok(3100), |port| port.parse())
                .map_err(|_| "EVOKORE_HTTP_PORT is not a port's number")?,
            tls: vars
                .text("HTTP_TLS_CERT")
                .map(|chain| {
                    needed("HTTP_TLS_KEY", "HTTP_TLS_CERT").map(|key| (chain.into(), key.into()))
                })
                .transpose()?,
            is_behind_proxy: is_true("HTTP_BEHIND_PROXY"),
            public_url: public_url.transpose()?,
            allowed_hosts: vars
                .word("HTTP_ALLOWED_HOSTS")
                .iter()
                .flat_map(|hosts| hosts.split(','))
                .map(|host| host.trim().into())
                .collect(),
            session_life: vars.ms("SESSION_TTL_MS").unwrap_or(Duration::from_secs(3600)),
            static_token: vars.text("AUTH_TOKEN").or(vars.text("AUTH_SECRET")),
            dashboard_token: vars
                .text("DASHBOARD_TOKEN")
                .map(|token| (token, vars.word("DASHBOARD_ROLE").unwrap_or("readonly".into()))),
            jwt: vars.text("OAUTH_JWKS_URI").map(jwt).transpose()?,
            allows_private: is_true("HTTP_ALLOW_PRIVATE"),
        })
    }
}
