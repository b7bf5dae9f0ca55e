//! The calls that the real library gets wrong on some machines. Each fails the job with its reason.

use std::sync::atomic::Ordering::SeqCst;

use super::Job;
use super::exchange::Pattern;
use super::team::Team;
use crate::machine::Reach;
use crate::number::Element::*;
use crate::number::Operator::*;
use crate::settings;

/// Who makes a collective call.
#[derive(Clone, Copy, PartialEq)]
pub enum Issuer {
    Host {
        captured: bool,
    },
    /// Its one group of threads does all the work, and never through NCCL.
    Kernel,
}

impl Job {
    /// `plain_add` is a 64-bit addition that fetches nothing.
    pub fn check_atomic(&self, call: &str, plain_add: bool) {
        let machine = &self.segment.machine;
        require!(
            machine.reach != Reach::NoAtomics,
            "{call}: the GPUs have no atomics between each other and no transport is up, so the \
             library follows a null pointer"
        );
        require!(
            plain_add || machine.gdrcopy || !machine.has_transport(),
            "{call}: without GDRCopy the transport exits on this atomic"
        );
    }

    pub fn check_signal_add(&self, call: &str, pe: usize) {
        let machine = &self.segment.machine;
        require!(
            machine.reach != Reach::NoAtomics
                || machine.pes[pe].gpu == machine.pes[self.segment.me].gpu,
            "{call}: the GPUs have no atomics between each other and no transport is up, so an \
             addition to a signal on PE {pe} can be lost"
        );
    }

    /// Checks a collective of `count` elements of `size` bytes in a member's block.
    pub(super) fn check_collective(
        &self,
        call: &str,
        team: &Team,
        pattern: Pattern,
        [count, size]: [usize; 2],
        issuer: Issuer,
    ) {
        let (machine, members, bytes) = (&self.segment.machine, team.size(), count * size);
        let multicast = machine.multicasts_to(&team.members);
        let wide = |default| settings::number("NVSHMEM_MAX_CTAS").unwrap_or(default).max(1);
        let blocks = match pattern {
            _ if !multicast || issuer == Issuer::Kernel => 1,
            Pattern::AllReduce(..) if bytes >= 256 << 10 => wide(16),
            Pattern::ReduceScatter(..) if bytes * members >= 1 << 20 => wide(16),
            Pattern::AllGather if bytes * members >= 1 << 20 => wide(32 / members),
            _ => 1,
        };
        if blocks > 1 && machine.release < [3, 5, 0] {
            self.copy_team(call, team, blocks - 1, issuer == Issuer::Host { captured: true });
        }
        // The last block takes the remainder, and each chooses its own algorithm.
        let each = count / blocks;
        let last = count - each * (blocks - 1);
        let wrong = match pattern {
            Pattern::AllReduce(F16 | Bf16, Sum) if multicast => {
                let shared =
                    |n: usize| n.is_multiple_of(2) && n > members && n.is_multiple_of(members);
                let half_done = |n: usize| shared(n) && n / members % 2 == 1;
                let wrong = match blocks {
                    1 => count > 2048 && half_done(count),
                    _ => half_done(each) || half_done(last) || shared(last) && each % 2 == 1,
                };
                wrong.then_some("leaves about half of such a sum unwritten")
            }
            Pattern::AllGather if multicast => {
                let (each, last) = (each * size, last * size);
                let overruns = bytes % 4 == 0 && bytes > 16 && bytes % 16 != 0;
                match blocks {
                    _ if overruns && (bytes - last) % 16 == 0 => {
                        Some("writes past the end of such blocks")
                    }
                    2.. if bytes % 4 != 0 && (each % 4 == 0 || last % 4 == 0) => {
                        Some("skips a part of such blocks")
                    }
                    _ => None,
                }
            }
            Pattern::ReduceScatter(element, operator) if members > 1 => {
                let by_nccl = machine.nccl
                    && issuer != Issuer::Kernel
                    && !matches!(element, I16 | U16)
                    && !matches!(operator, And | Or | Xor);
                let room = settings::size("NVSHMEM_REDUCE_SCRATCH_SIZE").unwrap_or(512 << 10) / 2;
                let even = members % 2 == 0 && count % 2 == 0 && (blocks == 1 || each % 2 == 0);
                match (operator, element) {
                    _ if by_nccl && !multicast => None,
                    (Sum, I32 | U32 | I64 | U64) | (Min | Max, I32 | U32)
                        if multicast && count > 1 =>
                    {
                        Some("combines these integers as another type")
                    }
                    (Sum, F32 | F64) | (Min | Max, I64 | U64) if multicast => None,
                    (And | Or | Xor, I32 | U32 | I64 | U64) if multicast => None,
                    (Sum, F16 | Bf16) if multicast && even => None,
                    _ if blocks > 1 => Some("gives every block of threads the same part of this"),
                    _ if bytes * members > room => {
                        fail!(
                            "{call}: {} bytes overrun the scratch area of {room}",
                            bytes * members
                        )
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        if let Some(fault) = wrong {
            fail!(
                "{call} of {count} elements among {members} PEs: with multicast the library {fault}"
            );
        }
    }

    /// Release 3.4 gives each further block a copy of the team, when a call first needs some.
    fn copy_team(&self, call: &str, team: &Team, needed: usize, captured: bool) {
        let have = team.copies.load(SeqCst);
        if have == 0 {
            require!(!captured, "{call}: a team's first large collective exits under capture");
            let taken = self.teams.take_for_good(&self.segment, needed);
            require!(taken, "{call}: no slots are left for {needed} copies of the team");
            team.copies.store(needed, SeqCst);
        } else {
            require!(
                have >= needed,
                "{call}: it needs {needed} copies of the team, and an earlier large all-gather made \
                 only {have}, so the library reads outside its table of teams"
            );
        }
    }
}
