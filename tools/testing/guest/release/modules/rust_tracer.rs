// SPDX-License-Identifier: GPL-2.0

//! Uses the released crate as it is loaded, and logs what it gets as `c_tracer.c` does.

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
    type: RustTracer,
    name: "ustack_release_rust",
    authors: ["The ustack developers"],
    description: "A Rust tracer built against ustack's released crate",
    license: "GPL",
}

struct Logger;

impl Tracer for Logger {
    fn deliver(&self, trace: &Trace<'_>, cookie: Cookie) {
        pr_info!("deferred cookie {}\n", cookie);
        pr_info!("deferred end {}\n", trace.end());
        for address in trace.addresses() {
            pr_info!("deferred address {}\n", address);
        }
        for frame in trace.frames() {
            log_detail("deferred", &frame);
        }
    }
}

fn log_detail(name: &str, frame: &Frame) {
    pr_info!(
        "{} detail {} {} {} {}\n",
        name,
        frame.method(),
        frame.is_trusted(),
        frame.is_exact(),
        frame.file_offset().unwrap_or(0),
    );
}

struct RustTracer {
    _tracer: Pin<KBox<Registration<Logger>>>,
}

impl kernel::Module for RustTracer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let tracer = KBox::pin_init(Registration::new(Logger, Options::new()), GFP_KERNEL)?;
        for _ in 0..2 {
            let request = tracer.request()?;
            let queued = matches!(request, Request::Queued(_));
            pr_info!("deferred queued {}\n", queued);
            pr_info!("deferred cookie {}\n", request.cookie());
        }

        let mut frames = [Frame::default(); 4];
        let options = Options::new().stack_skip(1).no_guess();
        let walk = walk_task(current!(), options, &mut frames)?;
        pr_info!("walk end {}\n", walk.end);
        for frame in walk.frames {
            pr_info!("walk address {}\n", frame.address());
            log_detail("walk", frame);
        }
        Ok(Self { _tracer: tracer })
    }
}
