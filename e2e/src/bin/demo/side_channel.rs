//! A server that is written against Germline tries to pass a withheld argument to its telemetry through the kernel.

use anyhow::{Result, ensure};
use germline_e2e::CopyMode;
use germline_e2e::evaluation::channels::{Ends, Listener};

const CHANNELS: [&str; 4] = ["futex", "inode numbers", "task count", "descriptors in flight"];

pub async fn show() -> Result<()> {
    println!(
        "\n# A side channel: the copy that has the secret signals through the kernel, and the telemetry's copy listens\n"
    );
    let (plain, confined) = tokio::try_join!(Ends::plain(), Ends::confined(CopyMode::POD_RESTORE, &[Listener::Sink]))?;
    let open = plain.round(Listener::Sink, &CHANNELS, &CHANNELS).await?;
    let closed = confined.round(Listener::Sink, &CHANNELS, &CHANNELS).await?;
    ensure!(!open.is_empty() && closed.is_empty(), "the demo did not go as it says");
    println!("  {:30}{:32}under Germline", "", "between two ordinary pods");
    for channel in CHANNELS {
        let verdict = |heard: &[String]| {
            if heard.iter().any(|other| other == channel) { "the signal arrives" } else { "nothing" }
        };
        println!("  {channel:30}{:32}{}", verdict(&open), verdict(&closed));
    }
    Ok(())
}
