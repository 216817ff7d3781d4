//! Measures calls through the gateway against starting the server for each call, in one run. See `benches/run`.

mod baseline;
mod measure;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use germline_e2e::{Space, cluster, servers};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::measure::Samples;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Budgets {
    times_faster_than_a_start: f64,
    two_copies_over_one: f64,
}

pub struct Subject {
    name: &'static str,
    command: &'static [&'static str],
    tool: &'static str,
    arguments: Value,
    /// Text that a right answer holds.
    expected: &'static str,
}

const WARM: usize = 2;

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let budgets: Budgets =
        serde_saphyr::from_str(&std::fs::read_to_string(cluster::repository("benches/budgets.yaml"))?)?;
    let calls: usize = std::env::args().nth(1).map_or(Ok(100), |calls| calls.parse())?;
    let subjects = [
        Subject {
            name: "mcp-server-time",
            command: servers::TIME,
            tool: "get_current_time",
            arguments: json!({"timezone": "UTC"}),
            expected: "+00:00",
        },
        Subject {
            name: "server-everything",
            command: servers::EVERYTHING,
            tool: "echo",
            arguments: json!({"message": "hello"}),
            expected: "Echo: hello",
        },
    ];

    let space = Space::new("bench").await?;
    let (mut rows, mut missed) = (Vec::new(), false);
    for subject in &subjects {
        eprintln!("==> {}: {calls} paced calls", subject.name);
        let mut caller = space
            .serve(subject.name, json!({"image": servers::IMAGE, "command": subject.command, "pool": {"warm": WARM}}))
            .await?;
        space.warm(subject.name, WARM).await?;
        let pod = space.pods(subject.name, "germline").await?.remove(0);
        let (mut warm, mut starts) = (Samples::default(), Samples::default());
        // The two kinds alternate, so that a change in the machine's speed affects both.
        for number in 0..calls {
            tokio::time::sleep(measure::PACE).await;
            if number % 5 == 0 {
                starts.push(baseline::start_and_call(&pod, subject).await?);
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            warm.push(measure::call(&mut caller, subject).await?);
        }
        eprintln!("==> {}: sustained calls", subject.name);
        let rate = measure::sustained(&space, subject).await?;

        let (p50, p99, start) = (warm.quantile(0.5), warm.quantile(0.99), starts.quantile(0.5));
        let met = start / p50 >= budgets.times_faster_than_a_start;
        missed |= !met;
        let verdict = verdict(met);
        rows.push(format!(
            "| {} | {p50:.1} ms | {p99:.1} ms | {start:.0} ms | {:.0}x, {verdict} | {rate:.1} |",
            subject.name,
            start / p50
        ));
        eprintln!("==> {}: waiting for the pool to shrink", subject.name);
        space.warm(subject.name, WARM).await?;
    }

    println!(
        "| Server | p50 | p99 | A start for each call, p50 | Ratio (budget {}x) | Sustained calls a second |",
        budgets.times_faster_than_a_start
    );
    println!("|---|---|---|---|---|---|\n{}\n", rows.join("\n"));
    println!("| Component | Memory (PSS) |\n|---|---|");
    for (component, megabytes) in measure::memory(&space, &subjects).await? {
        println!("| {component} | {megabytes:.1} MB |");
    }
    eprintln!("==> one copy against two");
    println!(
        "\n| Server | One copy, p50 | Two copies, p50 | Ratio (budget {}x) |\n|---|---|---|---|",
        budgets.two_copies_over_one
    );
    for subject in &subjects {
        let [one, two] = measure::one_copy_and_two(&space, subject, calls.div_ceil(4)).await?;
        let met = two / one <= budgets.two_copies_over_one;
        missed |= !met;
        println!("| {} | {one:.1} ms | {two:.1} ms | {:.2}x, {} |", subject.name, two / one, verdict(met));
    }
    Ok(if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
