// From the codes of Rust's `Number` and `Reduce` to C++ types.
#pragma once

#include "../nvshmem_rs/combine.cuh"
#include "abi.cuh"

namespace nvshmem_rs::shim {

template <class Op, class Visit>
NVSHMEM_RS_INLINE void dispatch_element(Element element, Visit& visit) {
    using detail::is_same;
    constexpr bool orders = is_same<Op, Min> || is_same<Op, Max>;
    if constexpr (orders) {
        if (element == Element::I8) return visit(int8_t{}, Op{});
        if (element == Element::I16) return visit(int16_t{}, Op{});
        if (element == Element::I32) return visit(int32_t{}, Op{});
        if (element == Element::I64) return visit(int64_t{}, Op{});
    }
    if constexpr (orders || is_same<Op, Sum> || is_same<Op, Product>) {
        if (element == Element::F16) return visit(__half{}, Op{});
        if (element == Element::Bf16) return visit(__nv_bfloat16{}, Op{});
        if (element == Element::F32) return visit(float{}, Op{});
        if (element == Element::F64) return visit(double{}, Op{});
    }
    switch (Element(uint32_t(element) % 4)) {
        case Element::I8: return visit(uint8_t{}, Op{});
        case Element::I16: return visit(uint16_t{}, Op{});
        case Element::I32: return visit(uint32_t{}, Op{});
        default: return visit(uint64_t{}, Op{});
    }
}

// Calls `visit(T{}, Op{})`. A signed integer comes as unsigned wherever that gives the same bits,
// which leaves 52 pairs to compile.
template <class Visit>
NVSHMEM_RS_INLINE void dispatch(Element element, Operator op, Visit visit) {
    switch (op) {
        case Operator::Sum: return dispatch_element<Sum>(element, visit);
        case Operator::Product: return dispatch_element<Product>(element, visit);
        case Operator::Min: return dispatch_element<Min>(element, visit);
        case Operator::Max: return dispatch_element<Max>(element, visit);
        case Operator::And: return dispatch_element<And>(element, visit);
        case Operator::Or: return dispatch_element<Or>(element, visit);
        default: return dispatch_element<Xor>(element, visit);
    }
}

// Combines 16 bytes with 16 bytes. Out of line, so that one copy serves every caller.
static __device__ __noinline__ detail::Pack combine_packs(detail::Pack a, detail::Pack b,
                                                          Element element, Operator op) {
    dispatch(element, op, [&](auto zero, auto how) {
        a = detail::CombinePacks<decltype(how), decltype(zero)>{}(a, b);
    });
    return a;
}

}  // namespace nvshmem_rs::shim
