//! How a handler says that a failure is not the event's fault.

/// In a handler's error, this says that something the handler needs is away. The event costs no attempt and is tried
/// again until it gets through, so an outage makes nothing DEAD.
///
/// ```
/// use anyhow::Context;
/// # async fn connect() -> std::io::Result<()> { Ok(()) }
/// # async fn handler() -> anyhow::Result<()> {
/// let billing = connect().await.context(outboxd::Unavailable)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("something that the handler needs is unavailable")]
pub struct Unavailable;

impl Unavailable {
    /// Whether it is the error, a context on it, or one of its causes.
    pub(crate) fn is_in(error: &anyhow::Error) -> bool {
        error.is::<Self>() || error.chain().any(|cause| cause.is::<Self>())
    }
}
