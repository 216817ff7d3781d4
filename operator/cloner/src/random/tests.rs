//! Renews real generators in forks of the test process. The cluster tests cover Python, Node and Go.

use std::io::{Read, Write};

use rand::{RngExt, SeedableRng};

use super::generators::go_program::GoProgram;
use super::*;

fn this() -> ProcessMemory {
    ProcessMemory::open(rustix::process::getpid()).unwrap()
}

/// What a fork of this process draws after it has been renewed.
fn drawn_by_a_copy(renewal: &Renewal, draw: fn() -> u64) -> u64 {
    let ((mut wait, mut go), (mut hear, mut tell)) = (io::pipe().unwrap(), io::pipe().unwrap());
    // SAFETY: the child takes no lock that another test's thread could hold, and never returns from this block.
    let child = match unsafe { libc::fork() } {
        0 => {
            let _ = wait.read(&mut [0]).and_then(|_| tell.write(&draw().to_ne_bytes()));
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(0) }
        }
        pid => Pid::from_raw(pid).unwrap(),
    };
    let (reseeded, mut number) = (renewal.reseed(child), [0; 8]);
    go.write_all(&[0]).and_then(|()| hear.read_exact(&mut number)).unwrap();
    rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty()).unwrap();
    reseeded.map(|()| u64::from_ne_bytes(number)).unwrap()
}

/// Where the seed of the generator with this name came from, and whether two renewed copies draw the same.
fn examine(name: &str, parts: &[Range<u64>], draw: fn() -> u64) -> (Option<SeedOrigin>, bool) {
    let mut renewal = Renewal::within(&this(), &LanguageRuntime::Other, parts).unwrap();
    renewal.generators.retain(|generator| generator.name.contains(name));
    let repeats = drawn_by_a_copy(&renewal, draw) == drawn_by_a_copy(&renewal, draw);
    (renewal.generators.first().map(|generator| generator.seed), repeats)
}

#[test]
fn cs_generators_are_renewed_unless_their_seed_is_a_constant() {
    // SAFETY: these functions take only numbers, and no other test uses them.
    let (rand, drand48) = (|| unsafe { libc::rand() } as u64, || unsafe { libc::lrand48() } as u64);
    for (seed, expected) in [
        (now(), (Some(SeedOrigin::Fresh), false)),
        (42, (None, true)),
        (987_654_321, (Some(SeedOrigin::Unknown), false)),
    ] {
        // SAFETY: as above.
        unsafe { (libc::srand(seed as u32), libc::srand48(seed)) };
        (0..1000).for_each(|_| _ = (rand(), drand48()));
        let written = this().written().unwrap();
        assert_eq!([examine("C's rand", &written, rand), examine("drand48", &written, drand48)], [expected; 2]);
    }
}

#[test]
fn rusts_thread_generator_is_renewed_and_one_with_its_own_seed_is_left_alone() {
    let draw = || rand::random::<u64>();
    draw();
    let mut own = Box::new(([0_u64; 64], rand::rngs::StdRng::seed_from_u64(7), [0_u64; 64]));
    own.1.random::<u64>();
    let start = std::ptr::from_ref(&*own) as u64;
    let around = start..start + size_of_val(&*own) as u64;
    assert!(!examine("Rust", &this().written().unwrap(), draw).1);
    // The second value is the control: the thread's generator repeats if it is not among those found.
    assert_eq!(examine("Rust", &[around], draw), (Some(SeedOrigin::Lost), true));
}

#[test]
fn a_go_program_is_refused_for_a_function_only_by_its_whole_name() {
    let unrenewable = |names: &str| GoProgram::new(names.into(), Vec::new()).unrenewable().map(String::from);
    assert_eq!(unrenewable("main.main\0github.com/rs/xid.New\0"), Some("github.com/rs/xid.New".into()));
    assert_eq!(unrenewable("main.main\0github.com/rs/xid.Newest\0"), None);
}
