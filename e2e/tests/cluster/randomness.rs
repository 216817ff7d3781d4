//! Copies do not repeat each other's random numbers, even from generators that their germline had used.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::Result;
use germline_e2e::servers::{probe, with};
use germline_e2e::{Caller, Space, Way, in_ways, items, text};
use serde_json::{Value, json};

use crate::assert_has;

const PYTHON: &str = "import _random, random, secrets, ssl, tempfile, uuid
from cryptography.hazmat.primitives.asymmetric import ec
own, seeded, unhooked = random.Random(), random.Random(7), _random.Random()
def draw():
    key = ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value
    fresh = [random.random(), random.randrange(2**60), own.random(), os.urandom(16), secrets.token_hex(), uuid.uuid4(),
             ssl.RAND_bytes(16), key, tempfile.mktemp()]
    return {'fresh': [str(value) for value in fresh], 'stale': unhooked.random(), 'seeded': seeded.random(), 'now': int(time.time())}
draw()";

fn python(more: Value) -> Value {
    with(probe(json!({"env": [{"name": "PROBE_START", "value": PYTHON}]})), more)
}

/// Two draws, each by a copy that was made in this way and that knew the time.
async fn draws(caller: &mut Caller, tool: &str, method: &str) -> Result<Vec<Value>> {
    let (mut draws, now) = (Vec::new(), || SystemTime::UNIX_EPOCH.elapsed().map(|since| since.as_secs()));
    for _ in 0..2 {
        let (before, answer) = (now()?, caller.call(tool, json!({"code": "result = draw()"})).await?);
        assert_eq!(answer.meta("copies")[0]["method"], method);
        assert!((before..=now()?).contains(&answer.json()?["now"].as_u64().unwrap_or_default()), "{answer:?}");
        draws.push(answer.json()?);
    }
    Ok(draws)
}

fn repeated(draws: &[Value]) -> Vec<usize> {
    let first: BTreeSet<_> = items(&draws[0]["fresh"]).iter().map(text).collect();
    assert!(first.len() >= 3);
    items(&draws[1]["fresh"])
        .iter()
        .enumerate()
        .filter(|(_, value)| first.contains(&text(value)))
        .map(|(index, _)| index)
        .collect()
}

in_ways!(python_node_and_go_draw_their_own_numbers_and_know_the_time);
async fn python_node_and_go_draw_their_own_numbers_and_know_the_time(way: Way) -> Result<()> {
    let space = Space::of(way, "random").await?;
    // Their generators are then fresh when they are frozen.
    let dice = |command: &[&str]| probe(json!({"command": command, "startup": {"calls": [{"tool": "draw"}]}}));
    let (node, go) = (dice(&["node", "/opt/dice.mjs"]), dice(&["/opt/dice"]));
    let (mut python, mut node, mut go) = tokio::try_join!(
        space
            .serve("python", python(json!({"startup": {"calls": [{"tool": "run", "arguments": {"code": "draw()"}}]}}))),
        space.serve("node", node),
        space.serve("go", go)
    )?;
    let all = tokio::try_join!(
        draws(&mut python, "run", way.method),
        draws(&mut node, "draw", way.method),
        draws(&mut go, "draw", way.method)
    )?;
    assert_eq!([&all.0, &all.1, &all.2].map(|draws| repeated(draws)), [[0; 0]; 3], "{all:?}");
    assert_eq!(all.0[0]["seeded"], all.0[1]["seeded"]);
    // Control: a generator that Germline does not reach repeats, unless each copy starts afresh.
    for draws in [all.0, all.1] {
        assert_eq!(
            (draws[0]["stale"].is_number(), draws[0]["stale"] == draws[1]["stale"]),
            (true, way.method != "Restart")
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_runtime_that_cannot_be_renewed_is_restarted_unless_a_method_is_forced() -> Result<()> {
    let space = Space::new("unrenewed").await?;
    let perl = r#"$| = 1; /"id":(\d+)/ and print qq({"id":$1,"result":{}}\n) while <STDIN>"#;
    let deaf = json!({"command": ["env", "PYTHONPATH=/opt/python", "python3", "/opt/probe.py"]});
    let shared = json!({"isolation": "Process"});
    let (_, mut auto, mut forced, mut forked) = tokio::try_join!(
        space.serve("perl", probe(json!({"command": ["perl", "-e", perl]}))),
        space.serve("auto", with(python(deaf.clone()), shared.clone())),
        space.serve("forced", with(python(deaf.clone()), json!({"copyMethod": "Restore"}))),
        space.serve("forked", with(with(python(deaf), shared), json!({"copyMethod": "Fork"}))),
    )?;
    for (server, why) in
        [("perl", r#""perl" is not Python, Node or Go"#), ("auto", "did not load Germline's sitecustomize")]
    {
        let status = space.status(server).await?;
        assert_eq!(status["copyMethod"], "Restart");
        assert_has(&text(&status["copyMethodReason"]), &["would repeat random numbers", why]);
    }
    assert_eq!(repeated(&draws(&mut auto, "run", "Restart").await?), [0; 0]);
    // Control: with no hook, `random` repeats. OpenSSL does not need one.
    assert_eq!(repeated(&draws(&mut forced, "run", "Restore").await?), [0, 1, 2, 8]);
    assert_eq!(repeated(&draws(&mut forked, "run", "Fork").await?), [0, 1, 2, 8]);
    Ok(())
}
