// Kernels that exercise each operation of the device header. src/lib.rs has their twins in Rust,
// and the same host code checks both.
#include <nvshmem_rs.cuh>
#include <nvshmem_rs/channel.cuh>

using namespace nvshmem_rs;

#define KERNEL extern "C" __global__ void

// Six bytes, aligned to two: it fits no single load.
struct Rgb {
    uint16_t channel[3];
};

struct alignas(16) Quad {
    uint32_t lane[4];
};

// Holds the last PE back, so that an operation that fails to wait for it shows.
template <class S>
__device__ void straggle() {
    if (my_pe() == n_pes() - 1) __nanosleep(500000);
    S::sync();
}

// Keeps what the kernel sees now, whatever arrives later.
template <class S, class T>
__device__ void copy(Span<T> to, Span<T> from) {
    S::sync();
    for (size_t i = S::rank(); i < from.size(); i += S::size()) to[i] = from[i];
    S::sync();
}

enum class Transfer { Put, PutNbi, Get, GetNbi, PutStrided, GetStrided, PutSignal, PutSignalNbi };

// Moves each PE's `src` to the next PE's `dst`. The strided forms move pairs, from every third
// element to every fifth.
template <class S>
__device__ void transfer(Transfer kind, Span<Rgb> dst, Span<Rgb> src, Span<Rgb> seen,
                         SignalSpan signals) {
    const Remote<Rgb> to = dst.at(next_pe()), from = src.at(previous_pe());
    const Strides strides = Strides::rows(src.size() / 5).width(2).dst_stride(5).src_stride(3);
    straggle<S>();
    switch (kind) {
        case Transfer::Put: put<S>(to, src); break;
        case Transfer::PutNbi: put_nbi<S>(to, src.data()); break;
        case Transfer::Get: get<S>(dst, from); break;
        case Transfer::GetNbi: get_nbi<S>(dst.data(), from); break;
        case Transfer::PutStrided: put_strided<S>(to, src, strides); break;
        case Transfer::GetStrided: get_strided<S>(dst, from, strides); break;
        case Transfer::PutSignal: put_signal<S>(to, src, signals, 1, Update::set(7)); break;
        case Transfer::PutSignalNbi: put_signal_nbi<S>(to, src, signals, 1, Update::add(7)); break;
    }
    if (kind == Transfer::PutSignal || kind == Transfer::PutSignalNbi) {
        if (S::rank() == 0) wait_signal(signals, 1, Compare::Ge, 7);
    } else if (kind == Transfer::GetNbi) {
        if (S::rank() == 0) quiet();
    } else if (kind != Transfer::Get && kind != Transfer::GetStrided) {
        barrier_all<S>();
    }
    copy<S>(seen, dst);
}

enum class Meeting { Barrier, Sync, BarrierAll, SyncAll };

// Each member writes its number plus one at its rank in every member's `marks`.
template <class S>
__device__ void meet(Meeting kind, TeamHandle team, Span<int> marks, Span<int> seen) {
    straggle<S>();
    for (int rank = S::rank(); rank < team.size(); rank += S::size()) {
        put_value(marks.at(team.pe(rank)), team.rank(), my_pe() + 1);
    }
    if (kind == Meeting::Sync || kind == Meeting::SyncAll) quiet();
    switch (kind) {
        case Meeting::Barrier: barrier<S>(team); break;
        case Meeting::Sync: sync<S>(team); break;
        case Meeting::BarrierAll: barrier_all<S>(); break;
        case Meeting::SyncAll: sync_all<S>(); break;
    }
    copy<S>(seen, marks);
}

enum class Collective { Broadcast, AllGather, AllToAll, AllReduce, ReduceScatter };

// The source is written just before the call, and overwritten just after.
template <class S, class T, class Op>
__device__ void collective(Collective kind, TeamHandle team, Span<T> dst, Span<T> src,
                           Span<T> input, Span<T> seen) {
    straggle<S>();
    copy<S>(src, input);
    switch (kind) {
        case Collective::Broadcast: broadcast<S>(team, dst, src, team.pe(team.size() - 1)); break;
        case Collective::AllGather: all_gather<S>(team, dst, src); break;
        case Collective::AllToAll: all_to_all<S>(team, dst, src); break;
        case Collective::AllReduce: all_reduce<S>(team, Op{}, dst, src); break;
        case Collective::ReduceScatter: reduce_scatter<S>(team, Op{}, dst, src); break;
    }
    copy<S>(seen, dst);
    for (size_t i = S::rank(); i < src.size(); i += S::size()) src[i] = T{};
}

// Receives all but the last of the messages that fill `dst`, and sends all but the first of `src`.
template <class S>
__device__ void pass(Channel<uint32_t> channel, Span<uint32_t> dst, Span<uint32_t> src) {
    const size_t len = channel.next_slot().size();
    for (size_t start = len; start < src.size(); start += len) {
        straggle<S>();
        copy<S>(dst.slice(start - len, len), channel.template receive<S>());
        channel.template send<S>(src.slice(start, len));
    }
}

#define SCOPE(name, S, T, Op)                                                            \
    KERNEL channel_##name(Span<uint32_t> slots, SignalSpan state, Span<uint32_t> dst,    \
                          Span<uint32_t> src) {                                          \
        pass<S>({slots, state}, dst, src);                                               \
    }                                                                                    \
    KERNEL transfer_##name(Transfer kind, Span<Rgb> dst, Span<Rgb> src, Span<Rgb> seen,  \
                           SignalSpan signals) {                                         \
        transfer<S>(kind, dst, src, seen, signals);                                      \
    }                                                                                    \
    KERNEL meet_##name(Meeting kind, TeamHandle team, Span<int> marks, Span<int> seen) { \
        meet<S>(kind, team, marks, seen);                                                \
    }                                                                                    \
    KERNEL collective_##name(Collective kind, TeamHandle team, Span<T> dst, Span<T> src, \
                             Span<T> input, Span<T> seen) {                              \
        collective<S, T, Op>(kind, team, dst, src, input, seen);                         \
    }
SCOPE(thread, Thread, int8_t, Min)
SCOPE(warp, Warp, __nv_bfloat16, Sum)
SCOPE(block, Block, int64_t, Product)

// Element 0 goes to element 1 on the next PE, and comes from there to element 2.
template <class T>
__device__ void values(Span<T> data) {
    put_value(data.at(next_pe()), 1, data[0]);
    data[2] = get_value(data.at(next_pe()), 0);
    quiet();
}

KERNEL values_u8(Span<uint8_t> data) { values(data); }
KERNEL values_f32(Span<float> data) { values(data.cast<__half2>()); }
KERNEL values_rgb(Span<Rgb> data) { values(data); }
KERNEL values_quad(Span<Quad> data) { values(data); }

// Operation `i` acts on word `i` of the next PE, and leaves what it fetched in `old[i]`.
template <class T>
__device__ void atomics(Span<T> words, Span<T> old, T operand, T initial) {
    const Remote<T> target = words.at(next_pe());
    old[0] = atomic_fetch(target, 0);
    old[1] = atomic_swap(target, 1, operand);
    atomic_set(target, 2, operand);
    if constexpr (cuda::std::is_integral<T>::value) {
        old[3] = atomic_compare_swap(target, 3, initial, operand);
        old[4] = atomic_compare_swap(target, 4, operand, operand);
        old[5] = atomic_fetch_add(target, 5, operand);
        atomic_add(target, 6, operand);
        old[7] = atomic_fetch_and(target, 7, operand);
        atomic_and(target, 8, operand);
        old[9] = atomic_fetch_or(target, 9, operand);
        atomic_or(target, 10, operand);
        old[11] = atomic_fetch_xor(target, 11, operand);
        atomic_xor(target, 12, operand);
        old[13] = atomic_fetch_increment(target, 13);
        atomic_increment(target, 14);
    }
    quiet();
}

#define ATOMICS(name, T)                                                      \
    KERNEL atomics_##name(Span<T> words, Span<T> old, T operand, T initial) { \
        atomics(words, old, operand, initial);                                \
    }
ATOMICS(i32, int32_t)
ATOMICS(u32, uint32_t)
ATOMICS(i64, int64_t)
ATOMICS(u64, uint64_t)
ATOMICS(f32, float)
ATOMICS(f64, double)

// Every thread draws a ticket from PE 0.
KERNEL tickets(Span<uint32_t> counter, Span<uint32_t> drawn) {
    drawn[blockIdx.x * blockDim.x + threadIdx.x] = atomic_fetch_increment(counter.at(0), 0);
}

// `words` starts as three zeros, to which the previous PE writes `value`, the last one first.
template <class T>
__device__ void waits(Span<T> words, Span<uint64_t> out, T value) {
    out[0] = test(words.element(1), Compare::Eq, value);
    out[1] = test_any(words, Compare::Eq, value);
    barrier_all<Thread>();
    straggle<Thread>();
    put_value(words.at(next_pe()), 2, value);
    out[2] = wait_until_any(words, Compare::Eq, value);
    out[3] = test_any(words, Compare::Ne, 0);
    out[4] = test(words, Compare::Eq, value);
    barrier_all<Thread>();
    straggle<Thread>();
    put_value(words.at(next_pe()), 1, value);
    wait_until(words.element(1), Compare::Ne, 0);
    out[5] = words[1] == value;
    straggle<Thread>();
    put_value(words.at(next_pe()), 0, value);
    wait_until(words, Compare::Eq, value);
    out[6] = test(words, Compare::Eq, value);
    out[7] = wait_until_any(words.slice(3, 0), Compare::Eq, value);
    const Compare all[] = {Compare::Eq, Compare::Ne, Compare::Gt,
                           Compare::Le, Compare::Lt, Compare::Ge};
    for (int i = 0; i < 6; ++i) {
        out[8 + i] = test(words.element(0), all[i], 1) * 2 + test(words.element(0), all[i], value);
    }
}

#define WAITS(name, T) \
    KERNEL waits_##name(Span<T> words, Span<uint64_t> out, T value) { waits(words, out, value); }
WAITS(i16, int16_t)
WAITS(u16, uint16_t)
WAITS(i32, int32_t)
WAITS(u32, uint32_t)
WAITS(i64, int64_t)
WAITS(u64, uint64_t)

// A value published by a fence and a signal, then a signal to which every PE adds.
KERNEL signals(SignalSpan signals, Span<uint64_t> out) {
    const SignalSpan second = signals.slice(1, 1);
    straggle<Thread>();
    put_value(out.at(next_pe()), 0, my_pe() + 100);
    fence();
    signal(signals.at(next_pe()), 0, Update::set(5));
    wait_signal(signals, 0, Compare::Gt, 0);
    out[1] = fetch_signal(signals, 0);
    out[2] = out[0];
    for (int pe = 0; pe < n_pes(); ++pe) signal(second.at(pe), 0, Update::add(2));
    wait_signal(second, 0, Compare::Eq, 2 * n_pes());
    out[3] = fetch_signal(signals, 1);
    out[4] = test_signal(signals, 0, Compare::Le, 5) * 2 + test_signal(signals, 0, Compare::Lt, 5);
}

// The last thread of the grid says where it is. `out[11]` is written by the previous PE.
KERNEL whereabouts(TeamHandle team, Span<int> out) {
    if (Block::rank() + 1 != Block::size() || blockIdx.y + 1 != gridDim.y) return;
    const int facts[] = {my_pe(),           n_pes(),         next_pe(),
                         previous_pe(),     team.rank(),     team.size(),
                         team.pe(0),        team.rank_of(0), int(Block::rank()),
                         int(Warp::rank()), int(blockIdx.y)};
    for (int i = 0; i < 11; ++i) out[i] = facts[i];
    const Remote<int> last = out.at(next_pe()).slice(11, 1);
    if (int* peer = last.peer_pointer()) {
        *peer = my_pe();
    } else {
        put_value(last, 0, my_pe());
    }
}

// Each of these must trap, given four elements and one PE.
KERNEL fault(int which, Span<int> data) {
    if (which == 0) put_value(data.at(0), 4, 1);
    if (which == 1) put_value(data.at(5), 0, 1);
    if (which == 2) put<Thread>(data.at(0).slice(0, 1), data.slice(2, 2));
}

// Counts blocks on PE 0, and notes whether all `total` had arrived before any left or gave up.
KERNEL resident(Span<uint32_t> arrived, uint32_t total, Span<uint32_t> late) {
    if (threadIdx.x == 0) {
        atomic_increment(arrived.at(0), 0);
        int tries = 30000;
        while (atomic_fetch(arrived.at(0), 0) < total && --tries != 0) __nanosleep(100000);
        if (tries == 0) late[0] = 1;
    }
    __syncthreads();
}

// Waits on four words, which the previous PE sets to 5, nothing, 7 and 8.
KERNEL watches(Span<int> words, Span<int> values, Span<int> status, Span<size_t> indices,
               Span<size_t> out) {
    const auto each = watch_each(words, Compare::Eq, values);
    const auto set = watch(words, Compare::Ne, 0);
    const auto send = [&](size_t index) {
        barrier_all<Thread>();
        straggle<Thread>();
        put_value(words.at(next_pe()), index, values[index]);
    };
    out[0] = each.test_some(indices);
    out[1] = each.test_any();
    send(2);
    out[2] = each.wait_until_some(indices);
    out[3] = indices[0];
    out[4] = each.wait_until_any();
    status[2] = 1;
    out[5] = set.skip(status).test_any();
    send(0);
    out[6] = set.skip(status).wait_until_some(indices);
    out[7] = indices[0];
    out[8] = set.test_some(indices);
    out[9] = indices[1];
    send(3);
    status[1] = 1;
    each.skip(status).wait_until_all();
    out[10] = each.skip(status).test_all() * 2 + each.test_all();
    status[0] = status[3] = 1;
    out[11] = set.skip(status).wait_until_some(indices);
    out[12] = set.skip(status).wait_until_any();
}

// Each thread marks the next PE. One quiet, or one fence and a signal, delivers for all.
template <class S>
__device__ void deliver(bool fences, Span<int> marks, Span<int> seen, SignalSpan sent) {
    straggle<S>();
    put_value(marks.at(next_pe()), S::rank(), my_pe() + 1);
    if (fences) {
        fence<S>();
        if (S::rank() == 0) signal(sent.at(next_pe()), 0, Update::set(1));
        if (S::rank() == 0) wait_signal(sent, 0, Compare::Eq, 1);
    } else {
        quiet<S>();
        sync_all<S>();
    }
    copy<S>(seen, marks);
}

#define DELIVER(scope, S)                                                                    \
    KERNEL deliver_##scope(bool fences, Span<int> marks, Span<int> seen, SignalSpan sent) { \
        deliver<S>(fences, marks, seen, sent);                                               \
    }
DELIVER(thread, Thread)
DELIVER(warp, Warp)
DELIVER(block, Block)

KERNEL maxloc(TeamHandle team, Span<double2> dst, Span<double2> src) {
    all_reduce_maxloc<Block>(team, dst, src);
}

// Each member fills its row of every `table`. The first 16 bytes of `floats` and `shorts` become
// the team's sum and maximum of the second 16.
KERNEL multicast(TeamHandle team, Span<int> table, Span<float> floats, Span<short> shorts) {
    straggle<Thread>();
    multicast_store(team, table, team.rank(), {{my_pe(), 1, 2, -my_pe()}});
    barrier<Thread>(team);
    floats.cast<Wide<float>>()[0] = multicast_load(team, Sum{}, floats, 1);
    shorts.cast<Wide<short>>()[0] = multicast_load(team, Max{}, shorts, 1);
    barrier<Thread>(team);
}

KERNEL give_up(int status) { global_exit(status); }

#if NVSHMEM_RS_HAS_3_7
// Sends `src` on and wipes it. Every PE also adds to PE 0's floats.
KERNEL newer(Span<int> dst, Span<int> src, Span<__half> halves, Span<float> singles,
             Span<double> doubles) {
    put_nbi<Block>(dst.at(next_pe()), src);
    flush<Block>();
    src[Block::rank()] = 0;
    if (Block::rank() == 0) {
        atomic_add(halves.at(0), 0, __half(0.5f));
        atomic_add(doubles.at(0), 0, 0.25);
        singles[1] = atomic_fetch_add(singles.at(0), 0, 1.5f);
    }
    barrier_all<Block>();
}
#endif
