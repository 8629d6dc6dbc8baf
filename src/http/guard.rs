//! Who may see the operator page and call the API. Health and metrics are open to whoever reaches the port.

use std::{net::IpAddr, time::Duration};

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;
use tokio::time::timeout;
use url::Host;

use super::{
    State,
    refusal::{Answer, Refusal},
};
use crate::{
    Error, Result,
    config::{self, Secret},
};

const TOKEN_VARIABLE: &str = "OUTBOXD_HTTP_TOKEN";
const SET_A_TOKEN: &str = "set OUTBOXD_HTTP_TOKEN, or `token` under [http], and restart";
const MIN_TOKEN_LENGTH: usize = 16;
const API_DEADLINE: Duration = Duration::from_secs(30);

/// Even if event text did become markup, it could run no script and load nothing.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(super) struct Guard {
    token: Option<Secret>,
    hosts: Vec<Host>,
    on_loopback: bool,
}

impl Guard {
    pub fn new(settings: config::Http, address: IpAddr) -> Result<Self> {
        let from_environment = || std::env::var_os(TOKEN_VARIABLE).map(|token| Secret::from(&*token.to_string_lossy()));
        let token = settings.token.or_else(from_environment);
        token.as_ref().map(reveal).transpose()?;
        let parse = |name: &String| {
            Host::parse(name).ok().filter(|_| !name.contains('*')).ok_or_else(|| {
                Error::config("each of `hosts` under [http] is a host name, with no scheme, port or wildcard")
            })
        };
        let hosts = settings.hosts.iter().map(parse).collect::<Result<_>>()?;
        Ok(Self { token, hosts, on_loopback: address.to_canonical().is_loopback() })
    }

    pub fn describe(&self) -> &'static str {
        match (self.has_token(), self.on_loopback) {
            (true, _) => "needs the token",
            (false, true) => "read-only, because no token is set",
            (false, false) => "off, because no token is set",
        }
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// For what a reader on loopback may not do. [`api`] has checked the token if there is one.
    pub fn require_token(&self, to: &str) -> Answer<()> {
        if self.has_token() { Ok(()) } else { Err(Refusal::forbidden(format!("to {to}, {SET_A_TOKEN}"))) }
    }

    /// A web page can point a name of its own at this address and so become the same origin. It cannot do that
    /// with an IP address, `localhost` or the operator's names.
    fn knows(&self, authority: &str) -> bool {
        let host = authority.parse::<Authority>().ok().and_then(|authority| Host::parse(authority.host()).ok());
        host.is_some_and(|host| match &host {
            _ if self.hosts.contains(&host) => true,
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback() || !self.on_loopback,
            Host::Ipv6(address) => address.is_loopback() || !self.on_loopback,
        })
    }

    fn authenticate(&self, headers: &HeaderMap) -> Answer<()> {
        let Some(token) = &self.token else { return Ok(()) };
        // The cause would name a file to someone who has not logged in.
        let expected =
            reveal(token).map_err(|_| Refusal::unavailable("the relay's token is unreadable or too short"))?;
        let given = text(headers, "authorization").and_then(|value| value.split_once(' '));
        let accepted = given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer") && bool::from(given.trim().as_bytes().ct_eq(expected.as_bytes()))
        });
        let fix = "the token is missing or wrong: send `Authorization: Bearer TOKEN`";
        if accepted { Ok(()) } else { Err(Refusal::new(StatusCode::UNAUTHORIZED, fix)) }
    }
}

/// Read for each request, so that a token in a file rotates with no restart.
fn reveal(token: &Secret) -> Result<String> {
    let token = token.reveal()?;
    if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::config(format!(
            "the HTTP token needs at least {MIN_TOKEN_LENGTH} ASCII characters and no spaces: \
             make one with `openssl rand -hex 32`"
        )));
    }
    Ok(token)
}

/// A header that is not text counts as empty, which no check accepts.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_cross_site(headers: &HeaderMap) -> bool {
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host"));
    // Browsers send the first header only to HTTPS and loopback addresses.
    text(headers, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || text(headers, "origin").is_some_and(|origin| !is_own(origin))
}

/// Guards the page and the API. The page's files hold no data, so they need no token and any site may link to them.
pub(super) async fn site(app: State, request: Request, next: Next) -> Answer<Response> {
    if !app.guard.on_loopback {
        app.guard.require_token("serve more than /healthz, /readyz and /metrics on a non-loopback address")?;
    }
    if !text(request.headers(), "host").is_some_and(|host| app.guard.knows(host)) {
        return Err(Refusal::forbidden(
            "the Host header is not known: use localhost, or add it to `hosts` under [http]",
        ));
    }
    Ok(next.run(request).await)
}

/// Guards the API further.
pub(super) async fn api(app: State, request: Request, next: Next) -> Answer<Response> {
    if is_cross_site(request.headers()) {
        return Err(Refusal::forbidden("requests from other sites are refused; a proxy must pass the Host header on"));
    }
    app.guard.authenticate(request.headers())?;
    let busy = |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many requests await the database: try again");
    let _permit = app.api_requests.try_acquire().map_err(busy)?;
    timeout(API_DEADLINE, next.run(request)).await.map_err(|_| {
        Refusal::unavailable(format!(
            "no answer in {} s: narrow the filter, or use the command",
            API_DEADLINE.as_secs()
        ))
    })
}

/// Tells browsers and proxies to neither keep, frame nor reinterpret a response.
pub(super) async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(address: &str) -> Guard {
        let settings = config::Http { token: Some("0123456789abcdef".into()), hosts: vec!["Outbox.Example".into()] };
        Guard::new(settings, address.parse().unwrap()).unwrap()
    }

    #[test]
    fn only_hosts_that_cannot_be_rebound_are_known() {
        for host in ["localhost", "LOCALHOST:9464", "127.0.0.1:1", "[::1]:9464", "outbox.example:443"] {
            assert!(guard("127.0.0.1").knows(host), "{host}");
        }
        for host in ["", "other.example", "localhost.other.example", "127.0.0.1.other.example", "x.outbox.example"] {
            assert!(!guard("127.0.0.1").knows(host) && !guard("0.0.0.0").knows(host), "{host}");
        }
        assert!(guard("0.0.0.0").knows("192.0.2.7:9464") && !guard("::1").knows("192.0.2.7:9464"));
    }
}
