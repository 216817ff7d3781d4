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

/// The mappings with libc's variables. The heap is left out, because each search of this process leaves images of the
/// generators in its buffers, and a later search would find those too.
fn libc_data() -> Vec<Range<u64>> {
    // SAFETY: it reads three numbers, and returns a pointer into libc's own generator.
    let variable = unsafe { libc::seed48([0; 3].as_mut_ptr()) } as u64;
    let mappings = crate::linux::parse::mappings(&fs::read_to_string("/proc/self/smaps").unwrap());
    // That variable is in `.bss`, and `.data` is the same mapping or the one before it.
    let bss = mappings.iter().position(|mapping| mapping.range.contains(&variable)).unwrap();
    vec![mappings[bss - 1].range.clone(), mappings[bss].range.start..variable + 48]
}

#[test]
fn cs_generators_are_renewed_unless_their_seed_is_a_constant() {
    // SAFETY: these functions take only numbers, and no other test uses them.
    let (rand, drand48) = (|| unsafe { libc::rand() } as u64, || unsafe { libc::lrand48() } as u64);
    let data = libc_data();
    for (seed, expected) in [
        (now(), (Some(SeedOrigin::Fresh), false)),
        (42, (None, true)),
        // `drand48` has other candidate seeds too. For this one, none of them is a time after 2020.
        (987_654_332, (Some(SeedOrigin::Unknown), false)),
    ] {
        // SAFETY: as above.
        unsafe { (libc::srand(seed as u32), libc::srand48(seed)) };
        (0..1000).for_each(|_| _ = (rand(), drand48()));
        assert_eq!([examine("C's rand", &data, rand), examine("drand48", &data, drand48)], [expected; 2]);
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
