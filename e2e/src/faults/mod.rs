//! Faults and planned changes under steady load, on two nodes. `e2e/faults` runs them.
//!
//! `stage` has the servers and what is done to them, and `load` the calls and the rules that they must keep.

mod load;
mod stage;

use anyhow::{Context, Result, ensure};

use self::load::{Ending, Load};
use self::stage::Stage;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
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
pub const FAULTS: [(&str, &str, Kind); 12] = [
    ("controller", "Kill the leading controller", Kind::Sudden),
    ("gateway", "Kill a gateway", Kind::Severing),
    ("broker", "Kill a broker", Kind::Sudden),
    ("cloner", "Kill a cloner", Kind::Sudden),
    ("germline", "Kill a germline pod of each server", Kind::Sudden),
    ("containerd", "Restart containerd", Kind::Sudden),
    ("apiserver", "Stop the API server for 30 s", Kind::Sudden),
    ("partition", "Cut a node off until service is back", Kind::Silencing),
    ("drain", "Drain a node", Kind::Planned),
    ("edit", "Edit the servers", Kind::Planned),
    ("rotation", "Rotate the Secret and the CA, and restart the gateways", Kind::Planned),
    ("upgrade", "`helm upgrade` of every component", Kind::Planned),
];

const HEADING: &str = "| Fault | Calls | Answered | Refused | `indeterminate` | Connection lost | First to last failure |\n|---|---|---|---|---|---|---|\n";

/// The table of results, and the rules that were broken.
pub async fn run(wanted: impl Fn(&str) -> bool) -> Result<(String, Vec<String>)> {
    let (stage, mut table, mut broken) = (Stage::set().await?, HEADING.to_owned(), Vec::new());
    for (fault, words, kind) in FAULTS.into_iter().filter(|(fault, ..)| wanted(fault)) {
        eprintln!("==> {words}");
        if fault != "edit" && fault != "rotation" {
            stage.aim().await.context("cannot prepare the fault")?;
        }
        let load = Load::new(&stage.space, &stage.api);
        let suffered = load.during(async {
            load.is_served().await?;
            stage.inflict(fault, &load).await?;
            stage.is_whole().await?;
            load.is_served().await
        });
        let kept = async { suffered.await.and(load.check().await).and(allowed(&load, kind)) };
        broken.extend(kept.await.err().map(|error| format!("{fault}: {error:#}")).inspect(|why| eprintln!("{why}")));
        let row = row(words, &load);
        eprint!("{row}");
        table += &row;
    }
    stage.clear().await.map(|()| (table, broken))
}

fn allowed(load: &Load<'_>, kind: Kind) -> Result<()> {
    let is_barred = |ending: &Ending| match ending {
        Ending::Answered => false,
        Ending::Cut(_) => !matches!(kind, Kind::Severing | Kind::Silencing),
        Ending::Silent => kind != Kind::Silencing,
        _ => kind == Kind::Planned,
    };
    let calls = load.calls.borrow();
    let barred: Vec<_> = calls.iter().map(|call| &call.ending).filter(|ending| is_barred(ending)).collect();
    ensure!(barred.is_empty(), "calls ended in ways that this fault does not excuse: {barred:#?}");
    Ok(())
}

fn row(words: &str, load: &Load<'_>) -> String {
    let calls = load.calls.borrow();
    let count = |is: fn(&Ending) -> bool| calls.iter().filter(|call| is(&call.ending)).count();
    let failures = || calls.iter().filter(|call| call.ending != Ending::Answered);
    let span = failures().map(|call| call.began).min().zip(failures().map(|call| call.ended).max());
    format!(
        "| {words} | {} | {} | {} | {} | {} | {} |\n",
        calls.len(),
        count(|ending| *ending == Ending::Answered),
        count(|ending| matches!(ending, Ending::Refused(_))),
        count(|ending| matches!(ending, Ending::Indeterminate(_))),
        count(|ending| matches!(ending, Ending::Cut(_) | Ending::Silent)),
        span.map_or(String::new(), |(first, last)| format!("{:.0} s", (last - first).as_secs_f64().ceil())),
    )
}
