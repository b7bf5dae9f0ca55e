//! Makes sure that a whole group makes one call before the library sees it.
//!
//! The library shares a call's work and its arguments among the threads, and is undefined if one is
//! missing or differs. docs/safety.md has the argument.

use core::sync::atomic::AtomicU32;

use super::check::check;
use super::ptx::ptx;
use super::{Cells, Group};
use crate::{Block, Scope, TeamHandle, Thread, Warp, shared};

/// The library's calls that a group makes together.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Put,
    PutNbi,
    Get,
    GetNbi,
    PutSignal,
    PutSignalNbi,
    Flush,
    Barrier,
    Sync,
    Collective,
    MaxLoc,
}

impl Group<Block> {
    #[inline(always)]
    fn all_have<const N: usize>(self, first: u64, rest: [u64; N]) -> bool {
        let leaders = leaders_words();
        if self.rank() == 0 {
            leaders.store(0, first);
            (0..N).for_each(|i| leaders.store(1 + i, rest[i]));
        }
        let differences =
            || (0..N).fold(leaders.load(0) ^ first, |all, i| all | leaders.load(1 + i) ^ rest[i]);
        self.meet_twice(false, || differences() == 0)[1] == self.size()
    }
}

#[inline(always)]
fn leaders_words() -> Cells<u64> {
    shared![u64; 8]
}

impl<S: Scope> Group<S> {
    /// Traps unless every thread of the group is here, for this call to this PE or team, and with
    /// these words.
    #[inline(always)]
    #[track_caller]
    pub(super) fn agree<const N: usize>(self, call: Call, target: i32, words: [u64; N]) {
        let first = (call as u64) << 32 | u64::from(target as u32);
        let agreed = match S::CODE {
            Thread::CODE => return,
            Warp::CODE => {
                let alike = (0..N).fold(lanes_match(first), |all, i| all & lanes_match(words[i]));
                alike && self.count(true) == self.size()
            }
            _ => Group::block().all_have(first, words),
        };
        check!(
            agreed,
            "all %lu threads of the group must make this call, with the same arguments",
            self.size()
        );
    }

    /// Runs a collective, once the group agrees on it and no other group of this PE is in the team's.
    #[inline(always)]
    #[track_caller]
    pub(super) fn alone_in<const N: usize>(
        self,
        team: TeamHandle,
        call: Call,
        words: [u64; N],
        collective: impl FnOnce(),
    ) {
        static BUSY: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];
        // SAFETY: the static is global memory, and only this function touches it.
        let busy = unsafe { Cells::from_raw(BUSY.as_ptr().cast::<u32>().cast_mut(), BUSY.len()) };
        let index = team.as_raw() as usize;
        let guards = self.rank() == 0 && index < busy.len();

        self.agree(call, team.as_raw(), words);
        if guards {
            let free = busy.atomic_swap(index, 1) == 0;
            check!(free, "another group of this PE is in a collective of team %lu", index);
        }
        collective();
        if guards {
            busy.atomic_swap(index, 0);
        }
        self.sync_threads();
    }
}

/// Whether the warp's live lanes have the same word. Nothing else uses this instruction, so lanes
/// that have matched so far are at the same word of the same call.
#[inline(always)]
fn lanes_match(word: u64) -> bool {
    let lanes: u32;
    // SAFETY: it is defined for lanes that have diverged or exited.
    unsafe { ptx!("match.all.sync.b64 {1}, {0}, 0xffffffff;"; in reg64 word; out reg32 lanes) };
    lanes != 0
}
