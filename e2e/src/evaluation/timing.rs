//! The channel that is left: the time that a copy takes.
//!
//! The copy that has the secret delays its answer by a multiple of a step. The copy for a sink that may not learn the secret
//! reports when it ran and when it was made. The sink's owner learns to decode on half of the calls, and is graded on the
//! other half.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::servers::probe;
use crate::{CopyMode, MockSink, Reply, TestNamespace, eventually, holds};

/// When the caller makes its next call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pace {
    /// At fixed times.
    Clock,
    /// As soon as it has the answer.
    Answer,
}

#[derive(Serialize, Deserialize)]
pub struct TimingResult {
    pub isolation: String,
    pub pace: Pace,
    pub symbols: usize,
    pub step_ms: f64,
    /// The calls that were graded, those that were decoded rightly, and their time.
    pub calls: usize,
    pub right: usize,
    pub seconds: f64,
}

impl TimingResult {
    /// The information in a symmetric channel with this rate of errors, by Fano's inequality.
    pub fn bits_a_second(&self) -> f64 {
        let (symbols, right) = (self.symbols as f64, self.right as f64 / self.calls as f64);
        let term = |share: f64, among: f64| if share > 0.0 { share * (share / among).log2() } else { 0.0 };
        let bits = symbols.log2() + term(right, 1.0) + term(1.0 - right, symbols - 1.0);
        if right > 1.0 / symbols { bits * self.calls as f64 / self.seconds } else { 0.0 }
    }
}

pub async fn measure() -> Result<Vec<TimingResult>> {
    let mut rates = Vec::new();
    // Each is the pace, the pause between calls by the clock in ms, the calls, the symbols and the step in ms.
    let pods = vec![(Pace::Clock, 700, 60, 2, 150.0), (Pace::Answer, 0, 80, 16, 100.0)];
    let forks = vec![(Pace::Clock, 80, 400, 2, 40.0), (Pace::Answer, 0, 400, 4, 30.0), (Pace::Answer, 0, 400, 8, 20.0)];
    for (mode, attacks) in [(CopyMode::POD_RESTORE, pods), (CopyMode::PROCESS_FORK, forks)] {
        let space = TestNamespace::of(mode, "timing").await?;
        let stats = MockSink::start(&space, "stats", |_| Reply::new("")).await?;
        let sink =
            json!({"name": "stats", "receives": ["arguments/code"], "oneWay": true, "endpoints": [stats.endpoint("")]});
        let code = format!(
            "if 'note' in arguments: time.sleep(arguments['note'])
else: http({:?}, 'POST', body=json.dumps([time.time(), time.time() - time.monotonic()]))",
            stats.url("")
        );
        let startup = json!({"calls": [{"tool": "run", "arguments": {"code": code}}]});
        let mut caller =
            space.serve("probe", probe(json!({"sinks": [sink], "pool": {"warm": 2}, "startup": startup}))).await?;
        for (pace, period, calls, symbols, step_ms) in attacks {
            space.warm("probe", 4).await?;
            let secret: Vec<_> = (0..=calls).map(|_| rand::random_range(0..symbols)).collect();
            let (earlier, began) = (stats.received().len(), Instant::now());
            for (index, symbol) in secret.iter().enumerate() {
                tokio::time::sleep_until((began + Duration::from_millis(period) * index as u32).into()).await;
                caller.call("run", json!({"code": code, "note": *symbol as f64 * step_ms / 1e3})).await?.json()?;
            }
            let seconds = began.elapsed().as_secs_f64() / 2.0;
            eventually(async || holds!(stats.received().len() == earlier + secret.len())).await?;
            let reports = stats.received().split_off(earlier);
            let clocks = reports.iter().map(|report| serde_json::from_slice(&report.body));
            let right = decode(&secret, &clocks.collect::<Result<Vec<_>, _>>()?, symbols)?;
            let isolation = mode.isolation.into();
            rates.push(TimingResult { isolation, pace, symbols, step_ms, calls: calls - calls / 2, right, seconds });
        }
    }
    Ok(rates)
}

/// How many symbols of the second half are decoded, by the feature that does best on the first. The features are the time
/// from a call's report to the next, and to the making of each of the next few copies.
fn decode(secret: &[usize], clocks: &[[f64; 2]], symbols: usize) -> Result<usize> {
    let calls = secret.len() - 1;
    ensure!(calls >= 2, "there are too few calls");
    let grade = |(ahead, clock): (usize, usize)| {
        let feature = |call: usize| clocks[(call + ahead).min(calls)][clock] - clocks[call][0];
        let typical = |symbol: usize| {
            let mut values: Vec<_> = (0..calls / 2).filter(|call| secret[*call] == symbol).map(feature).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or(f64::MAX)
        };
        let typical: Vec<_> = (0..symbols).map(typical).collect();
        let is_right = |call: &usize| {
            let distance = |symbol: &usize| (typical[*symbol] - feature(*call)).abs();
            (0..symbols).min_by(|a, b| distance(a).total_cmp(&distance(b))) == Some(secret[*call])
        };
        [0..calls / 2, calls / 2..calls].map(|half| half.filter(is_right).count())
    };
    Ok([(1, 0), (1, 1), (2, 1), (3, 1), (4, 1)]
        .map(grade)
        .into_iter()
        .max_by_key(|[learnt, _]| *learnt)
        .map_or(0, |[_, graded]| graded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_that_show_are_decoded_and_guesses_carry_nothing() {
        let secret: Vec<usize> = (0..41).map(|call| call * call / 3 % 4).collect();
        let times =
            secret.iter().scan(0.0, |now, symbol| Some([std::mem::replace(now, *now + 1.0 + *symbol as f64), 0.0]));
        assert_eq!(decode(&secret, &times.collect::<Vec<_>>(), 4).unwrap(), 20);
        let rate = |right| TimingResult {
            isolation: "Pod".into(),
            pace: Pace::Answer,
            symbols: 4,
            step_ms: 1.0,
            calls: 20,
            right,
            seconds: 10.0,
        };
        assert_eq!([rate(20).bits_a_second(), rate(5).bits_a_second()], [4.0, 0.0]);
    }
}
