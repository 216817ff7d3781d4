//! Answers the broker's requests about one pod.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use germline_protocol::cloner::{Attach, Checkpoint, ClonerReply, ClonerRequest, Exit, Launch};
use germline_protocol::copying::CopyMethod;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};

use crate::criu::{self, Manifest};
use crate::error::{Error, Result, Step};
use crate::files::Trees;
use crate::mounts::{self, Mounts};
use crate::place::{self, Answer, POD_CHECK, Place, readable};
use crate::pod::Pod;
use crate::renew::Renewal;
use crate::start::Surroundings;
use crate::stdio::Stdio;
use crate::supervisor::Supervisor;
use crate::{Options, cri, files, fork, network, renew, scratch, start};

/// How long the container runtime may be away.
const RUNTIME_RESTART: Duration = Duration::from_secs(20);

struct Lease<'a> {
    options: &'a Options,
    id: u64,
    place: Place,
    /// The network namespace of the process, or of the next one. No two processes have the same.
    network: Option<OwnedFd>,
    process: Option<Process>,
}

struct Process {
    pid: Pid,
    oom_kills_before: Option<u64>,
    origin: Origin,
    supervisor: Supervisor,
    /// Of each restored process.
    renewals: Vec<(Pid, Renewal)>,
}

enum Origin {
    /// It was started afresh in a germline's pod. No other process is ever checkpointed.
    Germline(Manifest),
    /// It was restored with these pipes, and has been shown no data. No other process ever becomes a stem.
    Checkpoint(Vec<String>),
    Other,
}

/// Serves the connection on stdin until the broker closes it.
pub fn serve(options: &Options, id: u64) -> Result<()> {
    let broker = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().step("take the connection")?);
    // The broker also holds a silent connection, to learn when the cloner ends.
    let Ok((request, _)) = germline_ipc::receive(&broker) else { return Ok(()) };
    let ClonerRequest::Attach(request) = request else { return Err(Error::Order("attach first")) };
    let mut lease = match attach(options, id, &broker, request) {
        Ok(Some(lease)) => lease,
        Ok(None) => return Ok(()),
        Err(error) => {
            let _ = germline_ipc::send(&broker, &ClonerReply::Failed(error.to_failure()), &[]);
            return Err(error);
        }
    };

    let mut answer = Ok((ClonerReply::Attached(lease.place.pod.image.clone()), vec![]));
    while place::reply(&broker, answer) {
        while !readable(&broker, POD_CHECK)? {
            if let Some(process) = lease.process.as_ref().filter(|_| !lease.place.pod.is_alive()) {
                let _ = rustix::process::kill_process(process.pid, Signal::KILL);
            }
        }
        let Ok((request, _)) = germline_ipc::receive(&broker) else { break };
        let makes_stem =
            |process: &mut Process| matches!((&request, &process.origin), (ClonerRequest::Stem, Origin::Checkpoint(_)));
        if let Some(Process { pid, origin: Origin::Checkpoint(pipes), supervisor, .. }) =
            lease.process.take_if(makes_stem)
        {
            return fork::serve(&lease.place, pid, &pipes, supervisor, &broker);
        }
        answer = lease.answer(request);
    }
    // Its cgroups can be removed only once they are empty.
    let _ = lease.stop(Duration::ZERO);
    Ok(())
}

/// Waits for the pod's container, or for the broker to give up.
fn attach<'a>(options: &'a Options, id: u64, broker: &UnixStream, request: Attach) -> Result<Option<Lease<'a>>> {
    let (began, mut runtime, mut last_heard) = (Instant::now(), None, Instant::now());
    let container = loop {
        let connected = runtime.take().map_or_else(|| cri::Runtime::connect(options), Ok);
        match connected.and_then(|connected| Ok((connected.running(&request.pod_uid)?, connected))) {
            Ok((Some(container), _)) => break container,
            Ok((None, connected)) => (runtime, last_heard) = (Some(connected), Instant::now()),
            Err(Error::RuntimeGone(_) | Error::Runtime(_))
                if options.find_cri_socket && last_heard.elapsed() < RUNTIME_RESTART => {}
            Err(error) => return Err(error),
        }
        // A pod that takes long is pulling its image, or is stuck.
        if readable(broker, (began.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_secs(1)))? {
            return Ok(None);
        }
    };
    rustix::process::umask(0o022.into());
    mounts::isolate()?;
    let mut pod = Pod::open(options, container)?;
    if !request.germline {
        pod.detain()?;
    }
    files::check(&pod, &request)?;
    let image = options.images().open(&pod)?;
    let mounts = Mounts::stage(&image, &request.layout)?;
    pod.cgroups = request.shares.map_or_else(|| pod.cgroups.whole(), |shares| pod.cgroups.share(shares))?;
    let place = Place { pod, mounts, attach: request, _image: image };
    Ok(Some(Lease { options, id, place, network: None, process: None }))
}

impl Lease<'_> {
    fn answer(&mut self, request: ClonerRequest) -> Answer {
        if let (ClonerRequest::Show(_), Some(process)) = (&request, &mut self.process) {
            process.origin = Origin::Other;
        }
        Ok(match request {
            ClonerRequest::Start(launch) => (ClonerReply::Descriptors, self.start(&launch)?.into()),
            ClonerRequest::Checkpoint { method } => (ClonerReply::Checkpointed(self.checkpoint(method)?), vec![]),
            ClonerRequest::Restore { checkpoint } => (ClonerReply::Descriptors, self.restore(checkpoint)?.into()),
            ClonerRequest::Stop { grace_ms } => {
                (ClonerReply::Stopped(self.stop(Duration::from_millis(grace_ms.into()))?), vec![])
            }
            ClonerRequest::Renew => {
                self.process()?.renewals.iter().try_for_each(|(pid, renewal)| renewal.run_hook(*pid))?;
                (ClonerReply::Descriptors, vec![])
            }
            other => {
                let network = self.network()?;
                self.place.answer(
                    other,
                    self.process().map(|process| process.pid),
                    &self.place.pod.cgroups,
                    &network,
                )?
            }
        })
    }

    fn process(&self) -> Result<&Process> {
        self.process.as_ref().ok_or(Error::Order("no process runs"))
    }

    fn folder(&self, checkpoint: u64) -> PathBuf {
        self.options.checkpoints.join(checkpoint.to_string())
    }

    fn network(&mut self) -> Result<OwnedFd> {
        let network = self.network.take().map_or_else(network::empty, Ok)?;
        self.network.insert(network).try_clone().step("duplicate the network namespace")
    }

    /// Makes all that a process must not share with an earlier one.
    fn surroundings(&mut self, ca: &str) -> Result<(OwnedFd, Stdio)> {
        if self.process.is_some() {
            return Err(Error::Order("a process already runs"));
        }
        scratch::renew(&self.place.pod.user, ca)?;
        Ok((self.network()?, Stdio::new(&self.place.pod.user)?))
    }

    fn start(&mut self, launch: &Launch) -> Result<[OwnedFd; 3]> {
        let (network, stdio) = self.surroundings(&launch.ca)?;
        let manifest =
            Manifest { image_id: self.place.pod.image.id.clone(), pipes: stdio.names()?, ca: launch.ca.clone() };
        let (pod, mounts, saved) =
            (&self.place.pod, &self.place.mounts, launch.checkpoint.map(|id| self.folder(id).join("scratch")));
        if self.place.attach.germline {
            files::copy_config(pod, &self.place.attach)?;
        }
        let (trees, oom_kills_before) =
            (Trees::clone_from(pod, mounts, &self.place.attach, launch.data)?, pod.cgroups.oom_kills());
        let (pid, supervisor) = start::start(
            &Surroundings { pod, mounts, trees, network: &network, stdio: &stdio.process, saved },
            launch,
        )?;
        let origin = if self.place.attach.germline { Origin::Germline(manifest) } else { Origin::Other };
        self.process = Some(Process { pid, oom_kills_before, origin, supervisor, renewals: Vec::new() });
        Ok(stdio.broker)
    }

    /// The process is gone afterwards, even if the checkpoint failed.
    fn checkpoint(&mut self, method: Option<CopyMethod>) -> Result<Checkpoint> {
        let (network, folder) = (self.network()?, self.folder(self.id));
        let Process { pid, origin: Origin::Germline(manifest), .. } = self.process()? else {
            return Err(Error::Order("only a germline can be checkpointed"));
        };
        let manifest = manifest.clone();
        let _ = std::fs::remove_dir_all(&folder);
        let images = folder.join("images");
        let dump = |survey: renew::Survey| {
            criu::dump(&self.place.pod, &self.place.mounts, &network, *pid, &folder)?;
            survey.finish(&folder)?;
            criu::digest(&images).step("hash the checkpoint")
        };
        let digest = match method {
            None => renew::survey().strict().and_then(dump).map_err(|error| error.to_string()),
            Some(CopyMethod::Restore | CopyMethod::Fork) => {
                dump(renew::survey().lenient()).map_err(|error| error.to_string())
            }
            Some(CopyMethod::Restart) => Err("a restart was asked for".into()),
        };
        self.stop(Duration::ZERO)?;
        if digest.is_err() {
            let _ = std::fs::remove_dir_all(&images);
        }
        criu::seal(&folder, &manifest).map(|()| Checkpoint { id: self.id, digest })
    }

    fn restore(&mut self, checkpoint: u64) -> Result<[OwnedFd; 3]> {
        let folder = self.folder(checkpoint);
        let manifest = Manifest::read(&folder)?;
        if manifest.image_id != self.place.pod.image.id {
            return Err(Error::Pod("its image is not the germline's".into()));
        }
        let (network, stdio) = self.surroundings(&manifest.ca)?;
        let (pod, origin) = (&self.place.pod, Origin::Checkpoint(stdio.names()?));
        let oom_kills_before = pod.cgroups.freeze(false).map(|()| pod.cgroups.oom_kills())?;
        let pid = criu::restore(pod, &self.place.mounts, &network, &stdio.process, &folder, &manifest)?;
        let supervise = || {
            self.place.mounts.replace_proc(pid)?;
            let listeners = pod.cgroups.processes()?.into_iter().map(fork::listener).collect::<Result<_>>()?;
            pod.cgroups.freeze(true).and_then(|()| pod.cgroups.signal(Signal::CONT))?;
            Ok((Supervisor::start(listeners, pid)?, renew::restored(&folder)?))
        };
        let (supervisor, renewals) = supervise().inspect_err(|_| _ = kill(pid))?;
        self.process = Some(Process { pid, oom_kills_before, origin, supervisor, renewals });
        Ok(stdio.broker)
    }

    /// The process is the first of its PID namespace, so once it is reaped, all that it started is gone too.
    fn stop(&mut self, grace: Duration) -> Result<Exit> {
        let pid = self.process()?.pid;
        let ended = readable(&rustix::process::pidfd_open(pid, PidfdFlags::empty()).step("watch the process")?, grace)?;
        let status = kill(pid)?;
        self.network = None;
        let before = self.process.take().and_then(|process| process.oom_kills_before);
        let out_of_memory = self.place.pod.cgroups.oom_kills() > before;
        Ok(place::exit(status, ended, out_of_memory))
    }
}

/// Gives the child's wait status.
fn kill(child: Pid) -> Result<i32> {
    rustix::process::kill_process(child, Signal::KILL).step("kill the process")?;
    let status = rustix::process::waitpid(Some(child), WaitOptions::empty()).step("reap the process")?;
    Ok(status.map_or(libc::SIGKILL, |(_, status)| status.as_raw()))
}
