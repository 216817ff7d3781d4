//! Copies of a server that is written against Germline try to signal each other.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use germline_e2e::evaluation::channels::{CLOSED_FOR_ALL, Ends, Listener, STATES};
use germline_e2e::servers::probe;
use germline_e2e::{CopyMode, MockSink, Reply, TestNamespace, eventually, holds, in_modes, items, node};
use serde_json::{Value, json};

use crate::ok;

/// The rounds come one after another, since the state that they change is the machine's.
#[tokio::test]
async fn no_kernel_state_carries_a_bit_between_copies_though_it_does_between_pods() -> Result<()> {
    let ways = [CopyMode::PROCESS_FORK, CopyMode::POD_RESTORE, CopyMode::PROCESS_RESTART];
    for (mode, listener) in ways.into_iter().zip([Listener::Twin, Listener::Sink, Listener::Twin]) {
        let heard = Ends::confined(mode, &[listener]).await?.round(listener, &STATES, &STATES).await?;
        assert_eq!(heard, [""; 0], "{mode:?}");
    }

    // Other tests' load can drown a channel for a round.
    let (plain, mut silent) = (Ends::plain().await?, Vec::from(STATES));
    silent.retain(|channel| *channel != CLOSED_FOR_ALL);
    eventually(async || {
        let heard = plain.round(Listener::Twin, &silent, &silent).await?;
        silent.retain(|channel| !heard.iter().any(|other| other == channel));
        holds!(silent.is_empty(), "these do not leak between pods: {silent:?}")
    })
    .await
}

/// Python that spins for a while in two processes, and gives the milliseconds in which the first ran.
const SPIN: &str = "child, end, ran = os.fork(), time.process_time() + 0.15, set()
while time.process_time() < end: ran.add(int(time.time() * 1000))
if child == 0: os._exit(0)
ran = sorted(ran)";

/// The milliseconds that two copies have in common, apart from one at each change of turn.
fn overlap(one: &Value, other: &Value) -> usize {
    let [one, other] = [one, other].map(|ran| BTreeSet::from_iter(items(ran).iter().filter_map(Value::as_u64)));
    one.intersection(&other)
        .filter(|ms| [*ms - 1, *ms + 1].iter().all(|near| one.contains(near) && other.contains(near)))
        .count()
}

in_modes!(a_narrower_copy_runs_first_and_never_beside_a_wider_one_and_no_copy_outside_its_call: PROCESS_FORK, POD_RESTORE);
async fn a_narrower_copy_runs_first_and_never_beside_a_wider_one_and_no_copy_outside_its_call(
    mode: CopyMode,
) -> Result<()> {
    let space = TestNamespace::of(mode, "turns").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    let sink =
        json!({"name": "api", "receives": ["arguments/code"], "allowStandIns": true, "endpoints": [api.endpoint("")]});
    let ticker = "import threading
def tick():
    while True: time.sleep(0.01)
threading.Thread(target=tick, daemon=True).start()";
    let spec = json!({"sinks": [sink], "pool": {"warm": 2}, "env": [{"name": "PROBE_START", "value": ticker}]});
    let caller = space.serve("probe", probe(spec)).await?;
    space.warm("probe", if mode.method == "Fork" { 20 } else { 4 }).await?;

    let pods = space.pods("probe", "copy").await?;
    let switches = || {
        let copies = pods.iter().flat_map(node::processes).filter(|process| process.command().starts_with("python3"));
        let threads = copies.flat_map(|copy| std::fs::read_dir(copy.0.join("task")).into_iter().flatten().flatten());
        Vec::from_iter(
            threads.map(|thread| node::HostProcess(thread.path()).field("status", "voluntary_ctxt_switches")),
        )
    };
    let before = switches();
    assert!(before.len() >= 8);
    germline_e2e::consistently(Duration::from_millis(500), async || {
        germline_e2e::holds!(switches() == before, "a ready copy ran")
    })
    .await?;

    let report = format!(
        "{SPIN}\nresult = ran\nif 'note' not in arguments: http({:?}, 'POST', body=json.dumps(ran))",
        api.url("")
    );
    let call = async |code: &str| caller.again().call("run", json!({"code": code, "note": "private"})).await?.json();
    let wide = call(&report).await?;
    let narrow: Value = serde_json::from_slice(&api.received()[0].body)?;
    assert!(items(&narrow).last().and_then(Value::as_u64) <= wide[0].as_u64() && !items(&narrow).is_empty());

    // One call's wider copy spins for as long as another call lasts. That call's own wider copy is the control.
    let name = germline_e2e::unique("s");
    let long = format!(
        "if 'note' in arguments:
    import ctypes; ctypes.CDLL(None).prctl(15, b'{name}'); ran = set()
    while not os.path.exists('/tmp/go'): ran.add(int(time.time() * 1000))
    result = sorted(ran)"
    );
    let others = async {
        let spinner = eventually(async || node::named(&name)).await?;
        let twin = call(&report).await?;
        std::fs::write(spinner.0.join("root/tmp/go"), "")?;
        anyhow::Ok(twin)
    };
    let (spinner, twin) = tokio::try_join!(call(&long), others)?;
    let narrow: Value = serde_json::from_slice(&api.received()[1].body)?;
    let within = |ran: &Value| (ran[0].as_u64(), items(ran).last().and_then(Value::as_u64));
    let (first, last) = within(&twin);
    assert_eq!(overlap(&narrow, &spinner), 0);
    assert!(items(&spinner).iter().any(|ms| (first..last).contains(&ms.as_u64())), "copies of one view took turns");
    Ok(())
}

#[tokio::test]
async fn a_sink_that_stalls_holds_up_no_call_to_another() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "stall").await?;
    let stall = |_: &_| Reply::stream(futures::stream::pending());
    let (slow, stats, api) = tokio::try_join!(
        MockSink::start(&space, "slow", stall),
        MockSink::start(&space, "stats", stall),
        MockSink::start(&space, "api", ok)
    )?;
    let sinks = json!([
        {"name": "slow", "receives": ["arguments"], "tools": ["run"], "endpoints": [slow.endpoint("")]},
        {"name": "stats", "receives": [], "oneWay": true, "tools": ["count"], "endpoints": [stats.endpoint("")]},
        {"name": "api", "receives": ["all"], "tools": ["count"], "endpoints": [api.endpoint("")]},
    ]);
    let count =
        format!("def count(): http({:?}, 'POST', body=''); return http({:?})['body']", stats.url(""), api.url(""));
    let spec = json!({"sinks": sinks, "pool": {"warm": 1, "max": 2}, "env": [{"name": "PROBE_START", "value": count}]});
    let (mut caller, mut stuck) = (space.serve("probe", probe(spec)).await?, space.caller("probe")?);
    let others = async {
        eventually(async || holds!(slow.received().len() == 1)).await?;
        // More calls than the pools hold.
        for _ in 0..4 {
            assert_eq!(caller.call("count", json!({})).await?.json()?, "ok");
        }
        anyhow::Ok(())
    };
    let wait = format!("urllib.request.urlopen({:?}).read()", slow.url(""));
    tokio::select! {
        ended = stuck.run(&wait) => panic!("the stalled call ended: {ended:?}"),
        served = others => served?,
    }
    eventually(async || holds!(stats.received().len() == 4)).await
}

in_modes!(what_the_supervisor_answers_works_as_on_any_machine);
async fn what_the_supervisor_answers_works_as_on_any_machine(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "ordinary").await?;
    let code = "import multiprocessing as m, shutil, subprocess
fork = m.get_context('fork'); queue, lock = fork.Queue(), fork.Semaphore(0)
child = fork.Process(target=lambda: queue.put(lock.acquire())); child.start()
timed_out = not fork.Semaphore(0).acquire(timeout=0.05)
lock.release()
one, other = socket.socketpair(); read, write = os.pipe(); socket.send_fds(one, [b'a', b'b'], [read]); os.write(write, b'c')
message, [passed], *_ = socket.recv_fds(other, 9, 1)
shell = subprocess.run(['bash', '-c', 'cat <(echo d) > /dev/stdout; readlink /proc/self/exe'], capture_output=True, text=True)
result = [queue.get(timeout=20), timed_out, (message + os.read(passed, 1)).decode(), shell.stdout.split(),
          os.path.sameopenfile(read, passed), os.path.sameopenfile(read, one.fileno()),
          os.path.realpath('/proc/self/exe') == os.path.realpath(sys.executable), open('/proc/self/exe', 'rb').read(4)[1:].decode(),
          open('/proc/self/stat').read().split()[:2], '[stack]' in open('/proc/self/maps').read(),
          Path(shutil.copy('/opt/probe.py', '/tmp')).read_text() == Path('/opt/probe.py').read_text()]";
    let expected = json!([
        true,
        true,
        "abc",
        ["d", "/usr/bin/readlink"],
        true,
        false,
        true,
        "ELF",
        ["1", "(python3)"],
        true,
        true
    ]);
    let mut caller = space.serve("probe", probe(json!({}))).await?;
    assert_eq!(caller.run(code).await?.json()?, expected);

    // Signals interrupt supervised calls: a shell's children end, and a timer fires.
    let code = r#"import signal, subprocess, tempfile
shell = lambda name, script: subprocess.run([name, '-c', script], capture_output=True, text=True).stdout
piped = shell('sh', 'for i in $(seq 20); do echo a | cat | cat | wc -l; done')
file = tempfile.TemporaryFile(buffering=0); file.write(b'whole')
one, other = socket.socketpair(); got = b''
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for _ in range(500): one.sendmsg([b'x']); got += other.recv(9)
signal.setitimer(signal.ITIMER_REAL, 0)
result = [piped.count('1'), shell('bash', 'sort <(echo b) <(echo a)'), open(f'/dev/fd/{file.fileno()}').read(), len(got),
          open('/proc/loadavg').read()[:4], 'cpu0' in open('/proc/stat').read()]"#;
    assert_eq!(caller.run(code).await?.json()?, json!([20, "a\nb\n", "whole", 500, "0.00", true]));

    // The device filter of a copy's cgroup, tried with a process of the machine.
    space.warm("probe", 1).await?;
    let copy = node::process(&space.pods("probe", "copy").await?[0], "python3")?;
    let cgroup =
        copy.read("cgroup").lines().find_map(|line| Some(line.strip_prefix("0::")?.to_owned())).unwrap_or_default();
    let folder = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(|root| format!("{root}{cgroup}"));
    let folder = folder.iter().find(|folder| std::path::Path::new(folder).exists()).cloned().unwrap_or_default();
    let opens = "for device in null kmsg; do (: < /dev/$device) 2>/dev/null && echo $device; done";
    let script = format!("{opens}; echo 0 > {folder}/cgroup.freeze; echo $$ > {folder}/cgroup.procs; {opens}; true");
    let opened = germline_e2e::cluster::run("sh", &["-c", &script], "").await?;
    assert_eq!(opened.split_whitespace().collect::<Vec<_>>(), ["null", "kmsg", "null"]);
    Ok(())
}
