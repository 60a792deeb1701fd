// SPDX-License-Identifier: GPL-2.0

//! Calls all that the crate offers as it is loaded, and logs the results for a test to judge.

use kernel::prelude::*;
use ustack::{
    walk_task,
    Cookie,
    Frame,
    Options,
    Registration,
    Request,
    Trace,
    Tracer, //
};

module! {
    type: CrateUser,
    name: "ustack_test_crate",
    authors: ["The ustack developers"],
    description: "A user of the Rust crate, for ustack's guest tests",
    license: "GPL",
}

struct Logger;

impl Tracer for Logger {
    fn deliver(&self, trace: &Trace<'_>, cookie: Cookie) {
        let addresses = trace.addresses();
        pr_info!("delivered {}: {:?} {}\n", cookie, addresses, trace.end());
    }
}

type Registered = Pin<KBox<Registration<Logger>>>;

fn register() -> Result<Registered> {
    KBox::pin_init(Registration::new(Logger, Options::new()), GFP_KERNEL)
}

fn request(tracer: &Registered) -> Result {
    match tracer.request()? {
        Request::Queued(cookie) => pr_info!("Queued {}\n", cookie),
        Request::Repeated(cookie) => pr_info!("Repeated {}\n", cookie),
    }
    Ok(())
}

fn register_until_refused() -> Result {
    let mut all = KVec::new();
    loop {
        match register() {
            Ok(one) => all.push(one, GFP_KERNEL)?,
            Err(error) => {
                pr_info!("registrations: {}, then {}\n", all.len(), error.to_errno());
                return Ok(());
            }
        }
    }
}

fn walk_addresses(name: &str, options: Options) -> Result {
    let mut buffer = [0u64; 32];
    let walk = walk_task(current!(), options, &mut buffer)?;
    pr_info!("{}: {:?} {}\n", name, walk.frames, walk.end);
    Ok(())
}

fn walk_frames() -> Result {
    let mut buffer = [Frame::default(); 4];
    let walk = walk_task(current!(), Options::new().no_wait(), &mut buffer)?;
    for (index, frame) in walk.frames.iter().enumerate().filter(|(i, _)| *i != 1) {
        pr_info!(
            "frame {}: {}, exact {}, trusted {}\n",
            index,
            frame.method(),
            frame.is_exact(),
            frame.is_trusted(),
        );
    }
    Ok(())
}

struct CrateUser {
    _tracer: Registered,
}

impl kernel::Module for CrateUser {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let tracer = register()?;
        request(&tracer)?;
        request(&tracer)?;
        // This one is dropped with its request pending, and must never be called.
        request(&register()?)?;
        register_until_refused()?;

        walk_addresses("addresses", Options::new().timeout_ms(1))?;
        walk_addresses("cut", Options::new().stack_skip(1).max_stack(2))?;
        walk_addresses("no guess", Options::new().no_guess())?;
        walk_frames()?;
        Ok(Self { _tracer: tracer })
    }
}
