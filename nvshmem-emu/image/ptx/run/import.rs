//! Gathers the threads that call a function which no text defines, and has it run.

use super::super::code::{WARP, lanes};
use super::super::read::Callee;
use super::block::Block;
use super::call::{Call, Reply};
use super::context::{Context, mix};
use super::fault::{Cause, Result};
use super::print;
use super::warp::{Group, State};

impl Block {
    /// Makes a warp's calls for which all have come, or with `again` those that are pending.
    pub fn serve(&mut self, context: &mut Context, warp: usize, again: bool) -> Result {
        for path in 0..self.warps[warp].paths.len() {
            let (state, mask) =
                (self.warps[warp].paths[path].state, self.warps[warp].paths[path].lanes);
            let ((State::Gathering(function), false) | (State::Pending(function), true)) =
                (state, again)
            else {
                continue;
            };
            let warps = match context.setup.program().callee(function).1 {
                Callee::Import(import) => match context.host.group(import) {
                    Group::Thread => 0,
                    Group::Warp => 1 << warp,
                    Group::Block => self.live,
                },
                _ => 0,
            };
            if warps == 0 {
                let mut done = 0;
                for lane in lanes(mask) {
                    let thread = (warp * WARP + lane) as u32;
                    done |= u32::from(self.ask(context, function, &[thread], again)?) << lane;
                }
                self.answer(warp, path, function, done);
                continue;
            }
            // A pending call is asked again once, not for each of its paths.
            let leads = path == 0 && warps.trailing_zeros() as usize == warp;
            if again && !leads
                || lanes(warps).any(|warp| self.warps[warp].common_state() != Some(state))
            {
                continue;
            }
            let members = |warp: usize| {
                lanes(self.warps[warp].live).map(move |lane| (warp * WARP + lane) as u32)
            };
            let threads: Vec<_> = lanes(warps).flat_map(members).collect();
            let done = if self.ask(context, function, &threads, again)? { u32::MAX } else { 0 };
            for warp in lanes(warps) {
                (0..self.warps[warp].paths.len())
                    .for_each(|path| self.answer(warp, path, function, done));
            }
        }
        Ok(())
    }

    fn answer(&mut self, warp: usize, path: usize, function: u32, done: u32) {
        self.warps[warp].paths[path].state = State::Pending(function);
        if done != 0 {
            self.warps[warp].resume(path, done);
        }
    }

    /// Makes one call, and says whether it is done.
    fn ask(
        &mut self,
        context: &mut Context,
        function: u32,
        threads: &[u32],
        again: bool,
    ) -> Result<bool> {
        let (setup, block, warps, shared) =
            (context.setup, self.number, &mut *self.warps, &mut *self.shared);
        let mut call = Call { import: 0, block, threads, again, setup, warps, shared };
        let reply = match setup.program().callee(function).1 {
            Callee::Import(import) => {
                call.import = import;
                context.host.call(&mut call).map_err(|refusal| {
                    let lane = threads[refusal.culprit] as usize % WARP;
                    call.site(refusal.culprit).fault(lane, Cause::Import, refusal.message)
                })?
            }
            Callee::Print => Reply::Done(print::print(context.host, &call)?),
            _ => return Err(print::failed_assertion(context.host, &call)),
        };
        if let Reply::Done(result) | Reply::Polled(result) | Reply::Constant(result) = reply {
            (0..threads.len()).for_each(|member| call.set_result(member, result));
        }
        let (index, lane) = (threads[0] as usize / WARP, threads[0] as usize % WARP);
        match reply {
            Reply::Pending if again => {}
            Reply::Done(_) | Reply::Pending => context.note_change(&mut self.warps[index], true),
            Reply::Polled(_) => {
                let what = mix(call.argument(0, 0), call.argument(0, 1));
                context.note_poll(&mut self.warps[index], 1 << lane, function, what);
            }
            Reply::Constant(_) => {}
        }
        Ok(reply != Reply::Pending)
    }
}
