//! The library's reductions, by element and operator.

use nvshmem_sys as sys;

use crate::shim::abi::{Collective, CollectiveKind, Element, Operator};

macro_rules! reductions {
    ($($element:ident { $($operator:ident: $all:ident, $scatter:ident;)* })*) => {
        /// Queues an all-reduce or a reduce-scatter, and returns the library's status.
        ///
        /// # Safety
        /// As for the C call.
        pub(super) unsafe fn reduce(team: i32, call: &Collective, stream: sys::cudaStream_t) -> i32 {
            let (dst, src, len) = (call.dst, call.src, (call.bytes / call.element.size()) as usize);
            // SAFETY: the caller's promise is that of these calls.
            unsafe {
                match (call.element, call.operator, call.kind == CollectiveKind::AllReduce) {
                    $($(
                        (Element::$element, Operator::$operator, true) => sys::$all(team, dst as _, src as _, len, stream),
                        (Element::$element, Operator::$operator, false) => sys::$scatter(team, dst as _, src as _, len, stream),
                    )*)*
                    _ => unreachable!("`Reduce` admits no other element with this operator"),
                }
            }
        }
    };
}

reductions! {
    I8 {
        Sum: nvshmemx_int8_sum_reduce_on_stream, nvshmemx_int8_sum_reducescatter_on_stream;
        Product: nvshmemx_int8_prod_reduce_on_stream, nvshmemx_int8_prod_reducescatter_on_stream;
        Min: nvshmemx_int8_min_reduce_on_stream, nvshmemx_int8_min_reducescatter_on_stream;
        Max: nvshmemx_int8_max_reduce_on_stream, nvshmemx_int8_max_reducescatter_on_stream;
        And: nvshmemx_int8_and_reduce_on_stream, nvshmemx_int8_and_reducescatter_on_stream;
        Or: nvshmemx_int8_or_reduce_on_stream, nvshmemx_int8_or_reducescatter_on_stream;
        Xor: nvshmemx_int8_xor_reduce_on_stream, nvshmemx_int8_xor_reducescatter_on_stream;
    }
    I16 {
        Sum: nvshmemx_int16_sum_reduce_on_stream, nvshmemx_int16_sum_reducescatter_on_stream;
        Product: nvshmemx_int16_prod_reduce_on_stream, nvshmemx_int16_prod_reducescatter_on_stream;
        Min: nvshmemx_int16_min_reduce_on_stream, nvshmemx_int16_min_reducescatter_on_stream;
        Max: nvshmemx_int16_max_reduce_on_stream, nvshmemx_int16_max_reducescatter_on_stream;
        And: nvshmemx_int16_and_reduce_on_stream, nvshmemx_int16_and_reducescatter_on_stream;
        Or: nvshmemx_int16_or_reduce_on_stream, nvshmemx_int16_or_reducescatter_on_stream;
        Xor: nvshmemx_int16_xor_reduce_on_stream, nvshmemx_int16_xor_reducescatter_on_stream;
    }
    I32 {
        Sum: nvshmemx_int32_sum_reduce_on_stream, nvshmemx_int32_sum_reducescatter_on_stream;
        Product: nvshmemx_int32_prod_reduce_on_stream, nvshmemx_int32_prod_reducescatter_on_stream;
        Min: nvshmemx_int32_min_reduce_on_stream, nvshmemx_int32_min_reducescatter_on_stream;
        Max: nvshmemx_int32_max_reduce_on_stream, nvshmemx_int32_max_reducescatter_on_stream;
        And: nvshmemx_int32_and_reduce_on_stream, nvshmemx_int32_and_reducescatter_on_stream;
        Or: nvshmemx_int32_or_reduce_on_stream, nvshmemx_int32_or_reducescatter_on_stream;
        Xor: nvshmemx_int32_xor_reduce_on_stream, nvshmemx_int32_xor_reducescatter_on_stream;
    }
    I64 {
        Sum: nvshmemx_int64_sum_reduce_on_stream, nvshmemx_int64_sum_reducescatter_on_stream;
        Product: nvshmemx_int64_prod_reduce_on_stream, nvshmemx_int64_prod_reducescatter_on_stream;
        Min: nvshmemx_int64_min_reduce_on_stream, nvshmemx_int64_min_reducescatter_on_stream;
        Max: nvshmemx_int64_max_reduce_on_stream, nvshmemx_int64_max_reducescatter_on_stream;
        And: nvshmemx_int64_and_reduce_on_stream, nvshmemx_int64_and_reducescatter_on_stream;
        Or: nvshmemx_int64_or_reduce_on_stream, nvshmemx_int64_or_reducescatter_on_stream;
        Xor: nvshmemx_int64_xor_reduce_on_stream, nvshmemx_int64_xor_reducescatter_on_stream;
    }
    U8 {
        Sum: nvshmemx_uint8_sum_reduce_on_stream, nvshmemx_uint8_sum_reducescatter_on_stream;
        Product: nvshmemx_uint8_prod_reduce_on_stream, nvshmemx_uint8_prod_reducescatter_on_stream;
        Min: nvshmemx_uint8_min_reduce_on_stream, nvshmemx_uint8_min_reducescatter_on_stream;
        Max: nvshmemx_uint8_max_reduce_on_stream, nvshmemx_uint8_max_reducescatter_on_stream;
        And: nvshmemx_uint8_and_reduce_on_stream, nvshmemx_uint8_and_reducescatter_on_stream;
        Or: nvshmemx_uint8_or_reduce_on_stream, nvshmemx_uint8_or_reducescatter_on_stream;
        Xor: nvshmemx_uint8_xor_reduce_on_stream, nvshmemx_uint8_xor_reducescatter_on_stream;
    }
    U16 {
        Sum: nvshmemx_uint16_sum_reduce_on_stream, nvshmemx_uint16_sum_reducescatter_on_stream;
        Product: nvshmemx_uint16_prod_reduce_on_stream, nvshmemx_uint16_prod_reducescatter_on_stream;
        Min: nvshmemx_uint16_min_reduce_on_stream, nvshmemx_uint16_min_reducescatter_on_stream;
        Max: nvshmemx_uint16_max_reduce_on_stream, nvshmemx_uint16_max_reducescatter_on_stream;
        And: nvshmemx_uint16_and_reduce_on_stream, nvshmemx_uint16_and_reducescatter_on_stream;
        Or: nvshmemx_uint16_or_reduce_on_stream, nvshmemx_uint16_or_reducescatter_on_stream;
        Xor: nvshmemx_uint16_xor_reduce_on_stream, nvshmemx_uint16_xor_reducescatter_on_stream;
    }
    U32 {
        Sum: nvshmemx_uint32_sum_reduce_on_stream, nvshmemx_uint32_sum_reducescatter_on_stream;
        Product: nvshmemx_uint32_prod_reduce_on_stream, nvshmemx_uint32_prod_reducescatter_on_stream;
        Min: nvshmemx_uint32_min_reduce_on_stream, nvshmemx_uint32_min_reducescatter_on_stream;
        Max: nvshmemx_uint32_max_reduce_on_stream, nvshmemx_uint32_max_reducescatter_on_stream;
        And: nvshmemx_uint32_and_reduce_on_stream, nvshmemx_uint32_and_reducescatter_on_stream;
        Or: nvshmemx_uint32_or_reduce_on_stream, nvshmemx_uint32_or_reducescatter_on_stream;
        Xor: nvshmemx_uint32_xor_reduce_on_stream, nvshmemx_uint32_xor_reducescatter_on_stream;
    }
    U64 {
        Sum: nvshmemx_uint64_sum_reduce_on_stream, nvshmemx_uint64_sum_reducescatter_on_stream;
        Product: nvshmemx_uint64_prod_reduce_on_stream, nvshmemx_uint64_prod_reducescatter_on_stream;
        Min: nvshmemx_uint64_min_reduce_on_stream, nvshmemx_uint64_min_reducescatter_on_stream;
        Max: nvshmemx_uint64_max_reduce_on_stream, nvshmemx_uint64_max_reducescatter_on_stream;
        And: nvshmemx_uint64_and_reduce_on_stream, nvshmemx_uint64_and_reducescatter_on_stream;
        Or: nvshmemx_uint64_or_reduce_on_stream, nvshmemx_uint64_or_reducescatter_on_stream;
        Xor: nvshmemx_uint64_xor_reduce_on_stream, nvshmemx_uint64_xor_reducescatter_on_stream;
    }
    F16 {
        Sum: nvshmemx_half_sum_reduce_on_stream, nvshmemx_half_sum_reducescatter_on_stream;
        Product: nvshmemx_half_prod_reduce_on_stream, nvshmemx_half_prod_reducescatter_on_stream;
        Min: nvshmemx_half_min_reduce_on_stream, nvshmemx_half_min_reducescatter_on_stream;
        Max: nvshmemx_half_max_reduce_on_stream, nvshmemx_half_max_reducescatter_on_stream;
    }
    Bf16 {
        Sum: nvshmemx_bfloat16_sum_reduce_on_stream, nvshmemx_bfloat16_sum_reducescatter_on_stream;
        Product: nvshmemx_bfloat16_prod_reduce_on_stream, nvshmemx_bfloat16_prod_reducescatter_on_stream;
        Min: nvshmemx_bfloat16_min_reduce_on_stream, nvshmemx_bfloat16_min_reducescatter_on_stream;
        Max: nvshmemx_bfloat16_max_reduce_on_stream, nvshmemx_bfloat16_max_reducescatter_on_stream;
    }
    F32 {
        Sum: nvshmemx_float_sum_reduce_on_stream, nvshmemx_float_sum_reducescatter_on_stream;
        Product: nvshmemx_float_prod_reduce_on_stream, nvshmemx_float_prod_reducescatter_on_stream;
        Min: nvshmemx_float_min_reduce_on_stream, nvshmemx_float_min_reducescatter_on_stream;
        Max: nvshmemx_float_max_reduce_on_stream, nvshmemx_float_max_reducescatter_on_stream;
    }
    F64 {
        Sum: nvshmemx_double_sum_reduce_on_stream, nvshmemx_double_sum_reducescatter_on_stream;
        Product: nvshmemx_double_prod_reduce_on_stream, nvshmemx_double_prod_reducescatter_on_stream;
        Min: nvshmemx_double_min_reduce_on_stream, nvshmemx_double_min_reducescatter_on_stream;
        Max: nvshmemx_double_max_reduce_on_stream, nvshmemx_double_max_reducescatter_on_stream;
    }
}
