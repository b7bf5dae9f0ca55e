//! Counted waits and channels.

use nvshmem::{Channel, Outcome, Pe, PeId, Update};

use super::on_a_team;
use crate::graphs::capture;
use crate::support::{A_WHILE, assert_same, delay, is_far, last, nobody, pattern};

pub fn a_counted_wait_replays(pe: &Pe) -> Outcome {
    let (q, signals) = (pe.on(pe.stream())?, pe.signals(2)?);
    let (src, inbox, seen) = (pe.zeros::<u32>(9)?, pe.zeros(9)?, pe.zeros(9)?);
    let (arrived, count) = (signals.get(0)?, signals.get(1)?);
    refused!(q.wait_next(count, count), Overlap);
    let graph = capture(&q, || {
        q.wait_next(arrived, count)?;
        Ok(q.put(seen.at(pe.id()), &inbox)?)
    })?;
    let sender = pe.on(&pe.context().new_stream()?)?;
    for replay in 1..4 {
        sender.write(&src, &pattern((pe.id(), replay), 9))?;
        graph.launch()?;
        delay(pe, last(pe));
        sender.put_signal(inbox.at(pe.next()), &src, arrived, Update::Set(replay))?;
        assert_same(&q.to_vec(&seen)?, &pattern((pe.previous(), replay), 9), replay);
        pe.barrier_all()?;
    }
    Ok(sender.wait()?)
}

pub fn a_slow_receiver_loses_nothing(pe: &Pe) -> Outcome {
    const MESSAGES: usize = 7;
    on_a_team(pe, |pool, team| {
        let (sender, receiver) = (pe.on(&pe.context().new_stream()?)?, pe.on(pe.stream())?);
        let to = team.members().get(team.rank() + 1).copied();
        let from = team.rank().checked_sub(1).map(|rank| team.members()[rank]);
        for (len, capacity) in [(1, 1), (3001, 2)] {
            let channel = Channel::<[u8; 7]>::new(pool, team, to, len, capacity)?;
            assert_eq!((channel.receiver(), channel.sender()), (to, from));
            let src = pool.from_slice(team, &pattern(pe.id(), MESSAGES * len))?;
            let dst = pool.zeros(team, MESSAGES * len)?;
            let parts = || (0..MESSAGES).map(|i| i * len..(i + 1) * len);
            for part in parts().filter(|_| to.is_some()) {
                channel.send(&sender, src.slice(part)?)?;
            }
            if let Some(from) = from {
                std::thread::sleep(A_WHILE);
                parts().try_for_each(|part| channel.receive(&receiver, dst.slice(part)?))?;
                assert_same(&receiver.to_vec(&dst)?, &pattern(from, MESSAGES * len), len);
            }
            sender.wait()?;
        }
        Ok(())
    })
}

pub fn messages_replay_in_place(pe: &Pe) -> Outcome {
    let (q, ring) = (pe.on(pe.stream())?, Channel::new(pe, pe.world(), Some(pe.next()), 5, 1)?);
    let (src, dst) = (pe.zeros::<u64>(15)?, pe.zeros(15)?);
    let pass = |i: usize| {
        ring.send(&q, src.slice(5 * i..5 * i + 5)?)?;
        q.put(dst.slice(5 * i..5 * i + 5)?.at(pe.id()), ring.receive_in_place(&q)?)
    };
    q.write(&src, &pattern(pe.id(), 15))?;
    for i in (0..4).map(|i| i % 3) {
        q.put_nbi(ring.next_slot(&q)?, src.slice(5 * i..5 * i + 5)?)?;
        ring.commit(&q)?;
        assert_eq!(
            q.to_vec(ring.receive_in_place(&q)?)?,
            pattern::<u64>(pe.previous(), 15)[5 * i..][..5]
        );
    }
    let graph = capture(&q, || {
        refused!(ring.next_slot(&q), NotCapturable);
        Ok((0..3).try_for_each(pass)?)
    })?;
    refused!(ring.next_slot(&q), InvalidPattern, "may have sent");
    for replay in 0..3 {
        q.write(&src, &pattern((pe.id(), replay), 15))?;
        graph.launch()?;
        assert_same(&q.to_vec(&dst)?, &pattern((pe.previous(), replay), 15), replay);
    }

    // One message is no whole round of the slots.
    let graph = capture(&q, || {
        ring.send(&q, src.slice(..5)?)?;
        Ok(ring.receive_in_place(&q).map(drop)?)
    })?;
    graph.launch()?;
    q.wait()?;
    graph.launch()?;
    refused!(q.wait(), FailedOn, "had slot 2", "of slot 1");
    Ok(q.wait()?)
}

pub fn a_wait_for_a_message_is_cancelled(pe: &Pe) -> Outcome {
    let q = pe.on(&pe.context().new_stream()?)?;
    let (ring, message) =
        (Channel::new(pe, pe.world(), Some(pe.next()), 1, 1)?, pe.zeros::<u8>(1)?);
    ring.receive(&q, &message)?;
    refused!(q.wait_for(A_WHILE), Timeout, "`Channel::receive` at");
    q.cancel_waits()?;
    Ok(q.wait()?)
}

pub fn bad_channels_are_refused(pe: &Pe) -> Outcome {
    let open = |to, len, capacity| Channel::<u32>::new(pe, pe.world(), to, len, capacity);
    refused!(open(None, 0, 1), InvalidPattern, "1 messages of 0 elements");
    refused!(open(None, 1, 0), InvalidPattern);
    refused!(open(None, usize::MAX, 1), TooLarge);
    refused!(open(Some(nobody(pe)), 1, 1), NotAMember);
    if pe.size() > 1 {
        refused!(open(Some(PeId::new(0)), 1, 1), InvalidPattern, "all send to PE 0");
        refused!(open(None, 1 + pe.id().index(), 1), Mismatch);
        // The other teams would wait in the allocation.
        let (_, alone) = pe.world().split_2d(pe.size())?;
        refused!(Channel::<u8>::new(pe, &alone, None, pe.id().index(), 1), FailedOn, "PE 0");
    }
    let (q, message) = (pe.on(pe.stream())?, pe.zeros::<u32>(2)?);
    let (closed, ring) = (open(None, 2, 1)?, open(Some(pe.next()), 3, 1)?);
    refused!(closed.send(&q, &message), InvalidPattern, "no receiver");
    refused!(closed.receive_in_place(&q), InvalidPattern, "no sender");
    refused!(ring.send(&q, &message), LengthMismatch);
    refused!(ring.receive(&q, &message), LengthMismatch);
    if is_far(pe, pe.next()) {
        refused!(ring.send(&q, &pe.stream().alloc_zeros::<u32>(3)?), Unregistered);
    }
    Ok(())
}
