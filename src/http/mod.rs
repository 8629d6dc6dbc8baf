//! The HTTP listener of `outboxd run`: health, metrics, the operator page and its JSON API.
//!
//! It shares the relay's thread and connections, so all that it does is bounded: connections, requests waiting for
//! the database, bodies and time. [`Admin`] keeps it to one database connection.

mod api;
mod assets;
mod changes;
mod guard;
mod health;
mod metrics;
mod refusal;
mod status;

use std::{sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, middleware, routing::get};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::JoinSet,
    time::timeout,
};

use self::{guard::Guard, metrics::Exporter, refusal::Refusal, status::SharedStatus};
use crate::{Error, Relay, Result, admin::Admin, config, relay::Health};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_DEADLINE: Duration = Duration::from_secs(5);
/// A connection carries one request, so this also bounds a client that reads slowly.
const CONNECTION_DEADLINE: Duration = Duration::from_mins(1);
/// API requests under way. They take turns on one database connection, so more would only wait longer.
const MAX_API_REQUESTS: usize = 8;

/// What the handlers share.
struct App {
    admin: Admin,
    status: SharedStatus,
    health: watch::Receiver<Health>,
    exporter: Exporter,
    guard: Guard,
    api_requests: Semaphore,
    /// Held by the one replay or discard that is running.
    changing: Arc<Semaphore>,
}

type State = axum::extract::State<Arc<App>>;

/// Serves `relay` on `address` until the returned tasks are dropped. Call it once, before the relay runs: it installs
/// the process's metrics recorder.
pub(crate) async fn start(address: &str, settings: config::Http, relay: &Relay) -> Result<JoinSet<()>> {
    let unusable = |error| {
        let fix = "give --listen (or OUTBOXD_LISTEN) a free HOST:PORT, such as 127.0.0.1:9464 or 0.0.0.0:9464";
        Error::config(format!("cannot listen for HTTP: {error}")).with_remedy(fix)
    };
    let listener = TcpListener::bind(address).await.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    let guard = Guard::new(settings, address.ip())?;
    tracing::info!(url = format!("http://{address}"), operator_page = guard.describe(), "listening");
    serve(listener, guard, relay)
}

fn serve(listener: TcpListener, guard: Guard, relay: &Relay) -> Result<JoinSet<()>> {
    let admin = Admin::new(relay.store().clone());
    let app = Arc::new(App {
        guard,
        status: SharedStatus::new(admin.clone()),
        admin,
        health: relay.health(),
        exporter: Exporter::install()?,
        api_requests: Semaphore::new(MAX_API_REQUESTS),
        changing: Arc::new(Semaphore::new(1)),
    });
    let mut tasks = JoinSet::new();
    tasks.spawn(app.exporter.clone().keep_up());
    tasks.spawn(accept(listener, router(app)));
    Ok(tasks)
}

fn router(app: Arc<App>) -> Router {
    let api = api::routes().route_layer(middleware::from_fn_with_state(app.clone(), guard::api));
    let operator = api.merge(assets::routes()).route_layer(middleware::from_fn_with_state(app.clone(), guard::site));
    Router::new()
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/metrics", get(metrics::scrape))
        .merge(operator)
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is no such path"))
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method: see the Allow header")
        })
        .layer(middleware::map_response(guard::protect))
        .with_state(app)
}

/// `axum::serve` has neither a limit on connections nor a deadline for them.
async fn accept(mut listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            // Unlike the listener's own `accept`, this one waits out errors such as a lack of file descriptors.
            (stream, _) = axum::serve::Listener::accept(&mut listener), if connections.len() < MAX_CONNECTIONS => {
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEAD_DEADLINE)
                    .max_buf_size(MAX_HEAD_BYTES)
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
                connections.spawn(timeout(CONNECTION_DEADLINE, connection));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The guard is told of a public address, while the port itself stays on loopback.
    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_public_address_with_no_token_serves_only_health_and_metrics() {
        // The database is a port that never answers.
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = format!("database.url = 'postgres://{}/none'", silent.local_addr().unwrap());
        let relay = Relay::builder(config.parse().unwrap()).handler("none", async |_| Ok(())).build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let guard = Guard::new(config::Http::default(), [0, 0, 0, 0].into()).unwrap();
        let _tasks = serve(listener, guard, &relay).unwrap();

        let client = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let get = |path| client.get(format!("http://{address}{path}")).call().unwrap().status().as_u16();
        assert_eq!(["/healthz", "/readyz", "/metrics"].map(get), [200, 503, 200]);
        assert_eq!(["/", "/page/app.js", "/api/relay", "/api/status", "/api/events"].map(get), [403; 5]);
        assert_eq!(client.post(format!("http://{address}/api/discard")).send_empty().unwrap().status(), 403);
    }
}
