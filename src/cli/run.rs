//! `outboxd run`.

use tokio::signal::unix::{SignalKind, signal};

use crate::{Error, Relay, Result, config::Config, http};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Install or upgrade the schema first
    #[arg(long)]
    migrate: bool,
    /// Serve health, metrics and the operator page on this HOST:PORT, such as 127.0.0.1:9464
    #[arg(long, env = "OUTBOXD_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let listen = |kind| signal(kind).map_err(|error| Error::failed(format!("cannot listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut hangup = listen(SignalKind::hangup())?;
    let access = config.http.clone();
    let relay = Relay::builder(config).migrate(args.migrate).build()?;
    let _server = match args.listen.filter(|address| !address.is_empty()) {
        Some(address) => Some(http::start(&address, access, &relay).await?),
        None => None,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let shutdown = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                // Log rotation and `systemctl reload` send it, and neither means that events should stop.
                _ = hangup.recv() => tracing::warn!("SIGHUP changes nothing; restart the relay to apply a new configuration"),
            }
        }
    };
    relay.run(shutdown).await;
    Ok(())
}
