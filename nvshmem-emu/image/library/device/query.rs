//! The device functions that only answer a question.

use std::ffi::c_int;

use super::names::Query;
use super::request::{DONE, Request};
use crate::library::lifecycle::{OPENSHMEM, vendor_name};
use crate::ptx::Reply;
use crate::{machine, os, report};

pub fn answer(request: &mut Request, query: Query) -> Reply {
    let (job, name) = (request.job, request.function.name);
    let mut give = |numbers: &[c_int]| {
        for (index, number) in numbers.iter().enumerate() {
            request.write(request.size(index), &number.to_ne_bytes());
        }
        DONE
    };
    let value = match query {
        Query::Version => return give(&OPENSHMEM),
        Query::VendorVersion => return give(&machine::release()),
        Query::Name => {
            request.write(request.size(0), (vendor_name() + "\0").as_bytes());
            return DONE;
        }
        Query::RegionIsActive => {
            request.write(request.size(1), &[0; 4]);
            return DONE;
        }
        Query::Exit => {
            report::say(format_args!("a kernel called {name}({})", request.int(0)));
            os::exit_with(request.int(0))
        }
        Query::MyPe => job.segment.me,
        Query::Pes => job.segment.pes,
        Query::Pointer => job.peer_pointer(request.size(0), request.int(1)),
        Query::MulticastPointer => job.multicast_pointer(request.int(0), request.size(1)),
        Query::Rank => job.teams.rank(request.int(0)) as usize,
        Query::TeamSize => job.teams.size(request.int(0)) as usize,
        Query::Translate => {
            job.teams.translate(request.int(0), request.int(1), request.int(2)) as usize
        }
        Query::Hint => 0,
    };
    Reply::Constant(value as u64)
}
