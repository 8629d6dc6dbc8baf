//! The configuration files that ship with the project.

use std::fs;

use outboxd::{Relay, config::Config};

use crate::support::outboxd;

#[tokio::test]
async fn every_shipped_configuration_loads() {
    let variable = regex::Regex::new(r"\$\{(\w+)\}").unwrap();
    let files =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(!files.is_empty());

    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        // This command reads the whole file and connects to none of the hosts that it names.
        let mut command = outboxd(&["migrate", "--print", "--config", file.to_str().unwrap()]);
        for found in variable.captures_iter(&text) {
            command = command.env(&found[1], "placeholder");
        }
        command.succeed().await;

        // Functions stand in for the brokers, whose certificates do not exist here, so that the routes are checked.
        let mut config: Config = variable.replace_all(&text, "placeholder").parse().unwrap();
        config.database.url = "postgres://127.0.0.1/unused".into();
        let names = std::mem::take(&mut config.destinations).into_keys();
        let relay = names.fold(Relay::builder(config), |relay, name| relay.handler(&name, |_| async { Ok(()) }));
        relay.build().unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
}
