// The arithmetic of the host's reductions, on packs of 16 bytes.
#pragma once

#include "dispatch.cuh"
#include "units.cuh"

namespace nvshmem_rs::shim {

NVSHMEM_RS_INLINE uint4 repeated(uint64_t word) {
    return detail::bit_cast<uint4>(ulonglong2{word, word});
}

// Applies `change` to each `T` of a pack, with its index.
template <class T, class Change>
NVSHMEM_RS_INLINE uint4 each_element(uint4 pack, Change change) {
    struct Elements {
        T at[WIDE / sizeof(T)];
    };
    Elements elements = detail::bit_cast<Elements>(pack);
#pragma unroll
    for (unsigned i = 0; i < WIDE / sizeof(T); ++i) elements.at[i] = change(elements.at[i], i);
    return detail::bit_cast<uint4>(elements);
}

// Calls `visit(T{})` with the type of a float.
template <class Visit>
NVSHMEM_RS_INLINE uint4 with_float(Element element, Visit visit) {
    if (element == Element::F16) return visit(__half{});
    if (element == Element::Bf16) return visit(__nv_bfloat16{});
    return element == Element::F32 ? visit(float{}) : visit(double{});
}

template <class T>
NVSHMEM_RS_INLINE uint4 keep_located(uint4 ours, uint4 theirs, bool least) {
    using Bits = detail::Word<sizeof(T)>;
    struct Located {
        T value;
        Bits location;
    };
    struct Pack {
        Located at[WIDE / sizeof(Located)];
    };
    const Pack others = detail::bit_cast<Pack>(theirs);
    return each_element<Located>(ours, [&](Located a, unsigned i) {
        const Located b = others.at[i];
        const auto beats = [&](T x, T y) {
            return least ? detail::beats<Min>(x, y) : detail::beats<Max>(x, y);
        };
        const bool is_nearer = b.location < a.location && !beats(a.value, b.value);
        return is_nearer || beats(b.value, a.value) ? b : a;
    });
}

static __device__ __noinline__ uint4 combined(uint4 a, uint4 b, Element element, Operator op) {
    if (op != Operator::MinLocated && op != Operator::MaxLocated) {
        return combine_packs(a, b, element, op == Operator::Average ? Operator::Sum : op);
    }
    const bool least = op == Operator::MinLocated;
    switch (element) {
        case Element::I32: return keep_located<int32_t>(a, b, least);
        case Element::I64: return keep_located<int64_t>(a, b, least);
        case Element::U32: return keep_located<uint32_t>(a, b, least);
        case Element::U64: return keep_located<uint64_t>(a, b, least);
        case Element::F32: return keep_located<float>(a, b, least);
        default: return keep_located<double>(a, b, least);
    }
}

// Calls `visit(combine)` with a function of two packs. The common sums stay inline.
template <class Visit>
NVSHMEM_RS_INLINE void with_combiner(const Collective& call, Visit visit) {
    const auto adder = [](auto zero) {
        return [](uint4 a, uint4 b) {
            const uint32_t others[] = {b.x, b.y, b.z, b.w};
            return each_element<uint32_t>(a, [&](uint32_t word, unsigned i) {
                using detail::bit_cast;
                using Pair = decltype(zero);
                return bit_cast<uint32_t>(bit_cast<Pair>(word) + bit_cast<Pair>(others[i]));
            });
        };
    };
    if (call.op == Operator::Sum || call.op == Operator::Average) {
#if __CUDA_ARCH__ >= 800
        if (call.element == Element::Bf16) return visit(adder(__nv_bfloat162{}));
#endif
        if (call.element == Element::F32) return visit(adder(float{}));
        if (call.element == Element::F16) return visit(adder(__half2{}));
    }
    visit([&](uint4 a, uint4 b) { return combined(a, b, call.element, call.op); });
}

static __device__ __noinline__ uint4 divided(uint4 pack, Element element, unsigned divisor) {
    return with_float(element, [&](auto zero) {
        using T = decltype(zero);
        using Wide = cuda::std::conditional_t<sizeof(T) == 8, double, float>;
        return each_element<T>(pack, [&](T sum, unsigned) { return T(Wide(sum) / Wide(divisor)); });
    });
}

// The result of a reduction over so many members, from what they have combined to.
NVSHMEM_RS_INLINE uint4 finished(const Collective& call, uint4 total, unsigned members) {
    return call.op == Operator::Average ? divided(total, call.element, members) : total;
}

// Turns floats into signed integers of the same order, with the NaNs at the end that wins; or back.
NVSHMEM_RS_INLINE uint4 reordered(const Collective& call, uint4 pack, bool back) {
    return with_float(call.element, [&](auto zero) {
        using T = decltype(zero);
        using Bits = detail::Word<sizeof(T)>;
        constexpr Bits magnitude = Bits(~Bits(0)) >> 1;
        return each_element<Bits>(pack, [&](Bits bits, unsigned) {
            const T value = detail::bit_cast<T>(bits);
            if (!back && detail::is_nan(value)) bits = call.op == Operator::Min ? ~Bits(0) : magnitude;
            return Bits(bits > magnitude ? bits ^ magnitude : bits);
        });
    });
}

}  // namespace nvshmem_rs::shim

extern "C" __global__ void nvshmem_rs_fold(const __grid_constant__ nvshmem_rs::shim::Fold fold) {
    using namespace nvshmem_rs::shim;
    const Collective& call = fold.call;
    const uint64_t step = uint64_t(gridDim.x) * blockDim.x * WIDE;
    for (uint64_t at = (uint64_t(blockIdx.x) * blockDim.x + threadIdx.x) * WIDE; at < call.bytes;
         at += step) {
        const unsigned bytes = min(call.bytes - at, uint64_t(WIDE));
        uint4 total = repeated(fold.identity);
        for (unsigned part = 0; part < fold.parts; ++part) {
            const uint4 pack = load_pack(call.src + part * fold.pitch + at, bytes);
            total = part == 0 ? pack : combined(total, pack, call.element, call.op);
        }
        store_pack(call.dst + at, bytes,
                   fold.finish == Finish::Result
                       ? finished(call, total, fold.members)
                       : reordered(call, total, fold.finish == Finish::FromIntegers));
    }
}
