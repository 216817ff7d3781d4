//! What a fork inherits, what it shares with no other, and what is not forked.

use anyhow::Result;
use germline_e2e::servers::{PROBE_NODE, probe, with};
use germline_e2e::{CopyMode, TestNamespace, eventually, holds, in_modes, node, text};
use serde_json::{Value, json};

use crate::assert_has;

fn starting_with(code: &str) -> Value {
    probe(json!({"isolation": "Process", "env": [{"name": "PROBE_START", "value": code}]}))
}

const BELONGINGS: &str = "import queue, select, signal, threading
os.makedirs('/tmp/folder'); os.chdir('/tmp'); Path('text').write_text('abcdef')
file = os.open('text', os.O_RDWR); os.read(file, 2); twin = os.dup(file)
pipe = os.pipe(); os.write(pipe[1], b'pipe'); os.set_blocking(pipe[0], False)
pair = socket.socketpair(); pair[0].send(b'pair')
event = os.eventfd(7); watcher = select.epoll(); watcher.register(event, select.EPOLLIN)
jobs, done = queue.Queue(), queue.Queue()
def work():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    while True: done.put([jobs.get() * 2, threading.get_native_id(), signal.SIGUSR1 in signal.pthread_sigmask(0, [])])
worker = threading.Thread(target=work, daemon=True); worker.start()
def use():
    used = [os.read(file, 2).decode(), os.read(twin, 2).decode(), len(watcher.poll(0)), os.eventfd_read(event)]
    jobs.put(21); answer = done.get(timeout=20); os.write(file, b'!'); os.rename('folder', 'moved')
    return used + [os.read(pipe[0], 9).decode(), os.get_blocking(pipe[0]), pair[1].recv(9).decode(), Path('text').read_text(),
                   answer == [42, worker.native_id, True], descriptors() == numbers]
def descriptors():
    import ctypes
    return [number for number in range(1024) if ctypes.CDLL(None).fcntl(number, 1) >= 0]
numbers = descriptors()";

#[tokio::test]
async fn each_fork_has_its_own_of_the_servers_threads_files_pipes_and_sockets() -> Result<()> {
    let space = TestNamespace::new("inherit").await?;
    let mut caller = space.serve("probe", starting_with(BELONGINGS)).await?;
    for _ in 0..3 {
        let answer = caller.run("result = use()").await?;
        assert_eq!(answer.json()?, json!(["cd", "ef", 1, 7, "pipe", false, "pair", "abcdef!", true, true]));
        assert_eq!(answer.meta("copies")[0]["method"], "Fork");
    }

    // Control: a plain fork uses up what its parent has.
    space.plain_pod("plain", json!({})).await?;
    let plain = format!(
        "exec({BELONGINGS:?}, globals())\nos.fork() or os._exit(len(os.read(globals()['file'], 9)))\nos.wait(); result = os.read(globals()['file'], 9).decode()"
    );
    assert_eq!(space.run_in("plain", &plain).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_forks_monotonic_clock_goes_on_from_the_freeze() -> Result<()> {
    let space = TestNamespace::new("clock").await?;
    let mut caller = space.serve("probe", with(starting_with(""), json!({"pool": {"warm": 0}}))).await?;
    let mut read = async |pause: u32| {
        let answer =
            caller.run(&format!("time.sleep({pause}); result = [time.monotonic(), time.time()]")).await?.json()?;
        anyhow::Ok([0, 1].map(|clock| answer[clock].as_f64().unwrap_or_default()))
    };
    // The second copy is made only after the first has lived for this long.
    let (first, second) = (read(10).await?, read(0).await?);
    assert!(second[0] < first[0] && second[1] > first[1], "{first:?} {second:?}");
    Ok(())
}

#[tokio::test]
async fn node_and_go_use_all_their_threads_in_a_fork_even_of_a_program_in_scratch() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "threads").await?;
    let start = "await require('fs/promises').readFile('/etc/hosts'); const threads = require('worker_threads');
globalThis.worker = new threads.Worker('const port = require(\"worker_threads\").parentPort; port.on(\"message\", n => port.postMessage(n * 2))', {eval: true});
await require('events').once(worker, 'online')";
    let (mut node, mut go) = tokio::try_join!(
        space.serve("node", with(starting_with(start), json!({"command": PROBE_NODE}))),
        space.serve("go", probe(json!({"command": ["sh", "-c", "cp /opt/dice /tmp && GOGC=1 exec /tmp/dice"]}))),
    )?;
    let code = "worker.postMessage(21); const [doubled] = await require('events').once(worker, 'message');
let litter = []; for (let n = 0; n < 3e6; n++) litter[n % 3e5] = {n};
await WebAssembly.compile(new Uint8Array([0, 97, 115, 109, 1, 0, 0, 0])); await require('timers/promises').setTimeout(5);
const child = await require('util').promisify(require('child_process').execFile)('echo', ['child']);
return [doubled, child.stdout, (await require('fs/promises').readFile('/etc/hosts')).length > 0]";
    for _ in 0..3 {
        assert_eq!(node.run(code).await?.json()?, json!([42, "child\n", true]));
        // Reading this many values sets off the collector, which signals every thread.
        assert!(go.call("draw", json!({"litter": vec!["some text"; 5000]})).await?.json()?["fresh"].is_object());
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_forked_is_restored_or_restarted_and_the_status_says_why() -> Result<()> {
    let space = TestNamespace::new("unforkable").await?;
    let shared = "import mmap; board = mmap.mmap(-1, 4096)";
    let cases = [
        ("memory", shared, "Restore", "has shared writable memory"),
        ("descriptor", "timer = os.timerfd_create(time.CLOCK_MONOTONIC)", "Restore", "timerfd"),
        ("child", "import subprocess; child = subprocess.Popen(['sleep', '600'])", "Restore", "has child processes"),
        ("timer", "import signal; signal.alarm(9000)", "Restore", "has a timer"),
        (
            "socket",
            "a = socket.create_server(('', 0)); b = socket.create_connection(a.getsockname())",
            "Restart",
            "cannot be checkpointed",
        ),
    ];
    space.declare("forced", with(starting_with(shared), json!({"copyMethod": "Fork"}))).await?;
    let callers =
        futures::future::try_join_all(cases.map(|(name, code, ..)| space.serve(name, starting_with(code)))).await?;
    for ((name, _, method, why), mut caller) in cases.into_iter().zip(callers) {
        let (status, answer) = (space.status(name).await?, caller.run("result = 1").await?);
        assert_eq!([&status["copyMethod"], &answer.meta("copies")[0]["method"]], [method; 2], "{status}");
        assert_has(&text(&status["copyMethodReason"]), &[why]);
    }
    assert_has(
        &space.condition("forced", "Stalled", "ForkFailed").await?,
        &["cannot be forked", "shared writable memory"],
    );
    assert_has(&space.kubectl("get events --field-selector involvedObject.name=memory").await?, &["ForkFailed"]);

    // Control: a plain fork would pass a mark on through that memory. The restored copies do not.
    let (mut caller, mark) = (space.caller("memory")?, "os.fork() or (board.write(b'!'), os._exit(0)); os.wait()");
    for _ in 0..2 {
        assert_eq!(
            caller.run(&format!("result = [board[0]]; {mark}; result.append(board[0])")).await?.json()?,
            json!([0, 33])
        );
    }
    Ok(())
}

/// A checkpoint holds none of these, so the server makes them when it is restored and asked for its tools again.
#[tokio::test]
async fn a_server_that_lays_a_trap_after_its_restore_is_not_forked() -> Result<()> {
    let space = TestNamespace::new("traps").await?;
    let traps = [
        (
            "folder",
            "os.mkdir('/tmp/x'); os.chdir('/tmp/x'); os.rmdir('/tmp/x'); os.symlink('/proc/self/cwd/tmp', '/tmp/x (deleted)')",
            "deleted file",
        ),
        ("hole", "Path('/tmp/x').touch(); os.truncate('/tmp/x', 2**20)", "sparse file"),
    ];
    let check = async |(name, trap, why)| {
        let start = format!(
            "honest, lists = answer, []
def answer(method, params):
    lists.append(method)
    if method == 'tools/list' and lists.count(method) == 3: {trap}
    return honest(method, params)"
        );
        space.serve(name, starting_with(&start)).await?;
        assert_has(&text(&space.status(name).await?["copyMethodReason"]), &["cannot be forked", why]);
        anyhow::Ok(())
    };
    futures::future::try_join_all(traps.map(check)).await.map(drop)
}

in_modes!(a_copy_that_exhausts_memory_or_forks_without_end_harms_no_other: PROCESS_FORK, PROCESS_RESTORE, PROCESS_RESTART);
async fn a_copy_that_exhausts_memory_or_forks_without_end_harms_no_other(mode: CopyMode) -> Result<()> {
    let (space, resources) = (TestNamespace::of(mode, "greedy").await?, json!({"limits": {"memory": "128Mi"}}));
    let spec = probe(json!({"resources": resources, "pool": {"warm": 1, "max": 4}, "timeout": "5m"}));
    let caller = space.serve("probe", spec).await?;
    let pod = space.pods("probe", "copy").await?.remove(0);
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        json!({"limits": {"memory": "640Mi"}, "requests": {"memory": "128Mi"}})
    );
    let named = async |pod: &Value, name: &str| {
        let find = || node::processes(pod).into_iter().find(|process| process.read("comm").starts_with(name));
        eventually(async || find().ok_or_else(|| anyhow::anyhow!("nothing is called {name}"))).await
    };
    let wait = "Path('/proc/self/comm').write_text(name)\nwhile not Path('/tmp/go').exists(): time.sleep(0.1)";
    let modest = format!("held, name = b'x' * 80 * 2**20, 'modest'\n{wait}\nresult = os.system('true')");
    let hog = "hog = [b'x' * 2**20 for _ in range(2000)]";
    let bomb = format!(
        "result, name = 0, 'bomb'
try:
    while True: os.posix_spawn('/usr/bin/sleep', ['sleep', '600'], {{}}); result += 1
except BlockingIOError: pass
{wait}"
    );
    let run = async |code: &str| caller.again().run(code).await;
    let go = |process: node::HostProcess| std::fs::write(process.0.join("root/tmp/go"), "");

    let others = async {
        let modest = named(&pod, "modest").await?;
        assert_has(&run(hog).await?.text(), &["ran out of memory"]);
        let meanwhile = async {
            let bomb = named(&pod, "bomb").await?;
            assert_eq!(run("result = os.system('true')").await?.json()?, 0);
            go(modest)?;
            Ok(go(bomb)?)
        };
        tokio::try_join!(run(&bomb), meanwhile)?.0.json()
    };
    let (modest_one, children) = tokio::try_join!(run(&modest), others)?;
    assert_eq!((modest_one.json()?, children), (json!(0), json!(511)));
    eventually(async || holds!(node::process(&pod, "sleep").is_err())).await?;

    // Control: under one limit, the hog's first victim is its neighbour.
    let plain = space.plain_pod("plain", json!({"resources": resources})).await?;
    let greedy = async {
        named(&plain, "modest").await?;
        space.run_in("plain", hog).await
    };
    let (victim, _) = tokio::join!(space.run_in("plain", &modest), greedy);
    assert_has(&crate::refusal(victim), &["137"]);
    Ok(())
}
