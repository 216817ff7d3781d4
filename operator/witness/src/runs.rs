//! Repeats replays, and extracts what they sent to one sink.

use futures::future::try_join;
use germline_protocol::replay::{ReplayInput, SentRequest, Transcript};

pub fn sent(transcript: &Transcript, sink: &str) -> Vec<SentRequest> {
    transcript.sent.get(sink).cloned().unwrap_or_default()
}

pub fn sorted(requests: &[SentRequest]) -> Vec<SentRequest> {
    let mut requests = requests.to_vec();
    requests.sort();
    requests
}

/// Makes both runs this many times, side by side, so that whatever changes with time changes in both.
pub async fn repeat<F, E>(
    replay: &impl Fn(ReplayInput) -> F,
    runs: [&ReplayInput; 2],
    times: usize,
) -> Result<[Vec<Transcript>; 2], E>
where
    F: Future<Output = Result<Transcript, E>>,
{
    let mut transcripts = [Vec::new(), Vec::new()];
    for _ in 0..times {
        let (first, second) = try_join(replay(runs[0].clone()), replay(runs[1].clone())).await?;
        transcripts[0].push(first);
        transcripts[1].push(second);
    }
    Ok(transcripts)
}
