//! Logging in, with no weaker a method than the URL allows.

use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::{
        backend::{AuthenticationSaslBody, Message},
        frontend,
    },
};

use super::{
    invalid_url,
    parameters::Parameters,
    settings::{Host, Settings},
};
use crate::{
    Error, Result,
    db::{
        connection::Connection,
        errors::{Failure, ServerError},
    },
};

/// The words of `require_auth`. With `none`, the server asks for nothing.
const METHODS: [&str; 7] = ["none", "password", "md5", SCRAM, "gss", "sspi", "oauth"];
const SCRAM: &str = "scram-sha-256";

/// What `require_auth` and `channel_binding` ask for.
pub(super) struct Requirements {
    methods: Vec<&'static str>,
    binding: Binding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    Disable,
    Prefer,
    Require,
}

impl Requirements {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let bindings = [("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];
        let binding = parameters.choice("channel_binding", &bindings)?.unwrap_or(Binding::Prefer);
        let Some(list) = parameters.get("require_auth") else { return Ok(Self { methods: METHODS.into(), binding }) };
        let negated = list.starts_with('!');
        let named = list.split(',').map(|word| if negated { word.strip_prefix('!') } else { Some(word) });
        let named: Option<Vec<_>> = named.map(|word| word.filter(|word| METHODS.contains(word))).collect();
        let named = named.ok_or_else(|| {
            invalid_url(format!("`require_auth` lists some of {}, all or none of them after a `!`", METHODS.join(", ")))
        })?;
        Ok(Self { methods: METHODS.into_iter().filter(|method| named.contains(method) != negated).collect(), binding })
    }

    /// This is checked before anything that is derived from the password is sent.
    fn permit(&self, method: &str, is_bound: bool) -> Result<()> {
        if !self.methods.contains(&method) {
            return Err(Error::failed(format!(
                "the server's login method is `{method}`, which require_auth rules out"
            ))
            .with_remedy("check the server's pg_hba.conf"));
        }
        if self.binding == Binding::Require && !is_bound {
            return Err(Error::failed("the server offers no channel binding, which channel_binding=require asks for")
                .with_remedy("it needs TLS, and scram-sha-256 in the server's pg_hba.conf"));
        }
        Ok(())
    }
}

/// Starts a session. `certificate_hash` is what binds a SCRAM login to this very TLS connection.
pub(super) async fn log_in(
    connection: &mut Connection,
    settings: &Settings,
    host: &Host,
    certificate_hash: Option<Vec<u8>>,
) -> Result<(), Failure> {
    connection.send(|message| frontend::startup_message(settings.startup_parameters(), message)).await?;
    let password_for = |method| settings.requirements.permit(method, false).and_then(|()| settings.password_for(host));
    let mut answer = receive(connection).await?;
    if let Message::AuthenticationOk = answer {
        settings.requirements.permit("none", false)?;
    } else {
        match answer {
            Message::AuthenticationCleartextPassword => send_password(connection, &password_for("password")?).await?,
            Message::AuthenticationMd5Password(body) => {
                let hash = md5_hash(settings.user.as_bytes(), password_for("md5")?.as_bytes(), body.salt());
                send_password(connection, &hash).await?;
            }
            Message::AuthenticationSasl(offer) => scram(connection, settings, host, &offer, certificate_hash).await?,
            _ => return Err(unsupported_method()),
        }
        answer = receive(connection).await?;
    }
    let Message::AuthenticationOk = answer else { return Err(out_of_turn()) };
    loop {
        match receive(connection).await? {
            Message::ParameterStatus(body) => {
                connection.server.parameters.push((body.name()?.to_owned(), body.value()?.to_owned()));
            }
            Message::BackendKeyData(_) => {}
            Message::ReadyForQuery(_) => return Ok(()),
            _ => return Err(out_of_turn()),
        }
    }
}

async fn send_password(connection: &mut Connection, password: &str) -> std::io::Result<()> {
    connection.send(|message| frontend::password_message(password.as_bytes(), message)).await
}

/// In SCRAM the server also proves that it knows the password, so every step must be there.
async fn scram(
    connection: &mut Connection,
    settings: &Settings,
    host: &Host,
    offer: &AuthenticationSaslBody,
    certificate_hash: Option<Vec<u8>>,
) -> Result<(), Failure> {
    let offered: Vec<_> = offer.mechanisms().collect()?;
    let (mechanism, binding) = match certificate_hash.filter(|_| settings.requirements.binding != Binding::Disable) {
        Some(hash) if offered.contains(&SCRAM_SHA_256_PLUS) => {
            (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
        }
        _ if !offered.contains(&SCRAM_SHA_256) => return Err(unsupported_method()),
        // This tells a server that did offer binding that somebody has removed the offer.
        Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
    };
    settings.requirements.permit(SCRAM, mechanism == SCRAM_SHA_256_PLUS)?;

    let mut scram = ScramSha256::new(settings.password_for(host)?.as_bytes(), binding);
    connection.send(|message| frontend::sasl_initial_response(mechanism, scram.message(), message)).await?;
    let Message::AuthenticationSaslContinue(challenge) = receive(connection).await? else { return Err(out_of_turn()) };
    scram.update(challenge.data())?;
    connection.send(|message| frontend::sasl_response(scram.message(), message)).await?;
    let Message::AuthenticationSaslFinal(proof) = receive(connection).await? else { return Err(out_of_turn()) };
    Ok(scram.finish(proof.data())?)
}

async fn receive(connection: &mut Connection) -> Result<Message, Failure> {
    loop {
        match connection.receive().await? {
            Message::ErrorResponse(body) => return Err(ServerError::read(&body)?.into()),
            Message::NoticeResponse(_) => {}
            message => return Ok(message),
        }
    }
}

fn unsupported_method() -> Failure {
    Error::failed("the server asks for a login by GSSAPI, SSPI or OAuth, which is not supported")
        .with_remedy("allow a password or a client certificate in its pg_hba.conf")
        .into()
}

fn out_of_turn() -> Failure {
    Error::failed("the server broke off the login's steps").with_remedy("check that it is PostgreSQL").into()
}
