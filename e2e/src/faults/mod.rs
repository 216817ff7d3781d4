//! Faults and planned changes under steady load, on two nodes. `e2e/faults` runs them.
//!
//! `stage` has the servers and what is done to them, and `load` the calls and the rules that they must keep.

mod load;
mod stage;

use anyhow::{Context, Result, ensure};

use self::load::{Load, LoadOutcome};
use self::stage::{DOUBLE, FaultStage};
use crate::install::{helm, installation};

#[derive(Clone, Copy, PartialEq)]
pub enum FaultKind {
    /// It may fail no call.
    Planned,
    /// Every caller must get an answer or an error.
    Sudden,
    /// It takes a gateway, and with that the connections to it.
    Severing,
    /// The same, and no packet tells their clients so.
    Silencing,
}

/// Each one's name, its words in the manual, and its kind.
pub const FAULTS: [(&str, &str, FaultKind); 13] = [
    ("controller", "Kill the leading controller", FaultKind::Sudden),
    ("gateway", "Kill a gateway", FaultKind::Severing),
    ("broker", "Kill a broker", FaultKind::Sudden),
    ("cloner", "Kill a cloner", FaultKind::Sudden),
    ("germline", "Kill a germline pod of each server", FaultKind::Sudden),
    ("containerd", "Restart containerd", FaultKind::Sudden),
    ("apiserver", "Stop the API server for 30 s", FaultKind::Sudden),
    ("partition", "Cut a node off until its germlines have moved", FaultKind::Silencing),
    ("drain", "Drain a node, and let it return", FaultKind::Planned),
    ("edit", "Edit the servers", FaultKind::Planned),
    ("rotation", "Rotate the Secret and the CA, and restart the gateways", FaultKind::Planned),
    ("long-call", "Replace a node's pod during a long call", FaultKind::Planned),
    ("upgrade", "`helm upgrade` of every component", FaultKind::Planned),
];

const HEADING: &str = "| Fault | Calls | Answered | Refused | `indeterminate` | Connection lost | First to last failure |\n|---|---|---|---|---|---|---|\n";

/// The table of results, and the rules that were broken.
pub async fn run(wanted: impl Fn(&str) -> bool) -> Result<(String, Vec<String>)> {
    let single = installation().await?.1;
    let (stage, mut table, mut broken) = (FaultStage::set(&single).await?, HEADING.to_owned(), Vec::new());
    for (fault, words, kind) in FAULTS.into_iter().filter(|(fault, ..)| wanted(fault)) {
        eprintln!("==> {words}");
        if fault != "edit" && fault != "rotation" {
            stage.aim().await.context("cannot prepare the fault")?;
        }
        let load = Load::new(&stage.space, &stage.api);
        let kept = suffer(&stage, &load, kind, stage.inflict(fault, &load)).await;
        broken.extend(kept.err().map(|error| format!("{fault}: {error:#}")).inspect(|why| eprintln!("{why}")));
        let row = row(words, &load);
        eprint!("{row}");
        table += &row;
    }
    helm(&single).await.map(|_| (table, broken))
}

/// Goes from one release to another, each given as Helm's words for it, and fails if a call does. Gives their number.
pub async fn upgrade(from: &str, to: &str) -> Result<usize> {
    let stage = FaultStage::set(from).await?;
    let load = Load::new(&stage.space, &stage.api);
    suffer(&stage, &load, FaultKind::Planned, async { helm(&format!("{to} {DOUBLE}")).await.map(drop) }).await?;
    Ok(load.calls.borrow().len())
}

async fn suffer(
    stage: &FaultStage,
    load: &Load<'_>,
    kind: FaultKind,
    fault: impl Future<Output = Result<()>>,
) -> Result<()> {
    let suffered = load.during(async {
        load.is_served().await?;
        fault.await?;
        stage.is_whole().await?;
        load.is_served().await
    });
    suffered.await.and(load.check().await).and(allowed(load, kind))
}

fn allowed(load: &Load<'_>, kind: FaultKind) -> Result<()> {
    let is_barred = |ending: &LoadOutcome| match ending {
        LoadOutcome::Answered => false,
        LoadOutcome::Cut(_) => !matches!(kind, FaultKind::Severing | FaultKind::Silencing),
        LoadOutcome::Silent => kind != FaultKind::Silencing,
        _ => kind == FaultKind::Planned,
    };
    let calls = load.calls.borrow();
    let barred: Vec<_> = calls.iter().map(|call| &call.ending).filter(|ending| is_barred(ending)).collect();
    ensure!(barred.is_empty(), "calls ended in ways that this fault does not excuse: {barred:#?}");
    Ok(())
}

fn row(words: &str, load: &Load<'_>) -> String {
    let calls = load.calls.borrow();
    let count = |is: fn(&LoadOutcome) -> bool| calls.iter().filter(|call| is(&call.ending)).count();
    let failures = || calls.iter().filter(|call| call.ending != LoadOutcome::Answered);
    let span = failures().map(|call| call.began).min().zip(failures().map(|call| call.ended).max());
    format!(
        "| {words} | {} | {} | {} | {} | {} | {} |\n",
        calls.len(),
        count(|ending| *ending == LoadOutcome::Answered),
        count(|ending| matches!(ending, LoadOutcome::Refused(_))),
        count(|ending| matches!(ending, LoadOutcome::Indeterminate(_))),
        count(|ending| matches!(ending, LoadOutcome::Cut(_) | LoadOutcome::Silent)),
        span.map_or(String::new(), |(first, last)| format!("{:.0} s", (last - first).as_secs_f64().ceil())),
    )
}
