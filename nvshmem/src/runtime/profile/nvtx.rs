//! Ranges for Nsight and the other tools that read NVTX.

use std::ffi::CString;
use std::sync::LazyLock;

use nvtx_sys::{
    DomainHandle, EventAttributes, MessageType, MessageValue, PayloadType, PayloadValue,
};

/// A tool attaches to NVTX through that variable.
static DOMAIN: LazyLock<Option<DomainHandle>> = LazyLock::new(|| {
    std::env::var_os("NVTX_INJECTION64_PATH").map(|_| nvtx_sys::domain_create_ascii(c"nvshmem-rs"))
});

pub(super) fn is_watched() -> bool {
    DOMAIN.is_some()
}

/// A thread's ranges must be dropped by that thread, latest first.
pub(super) struct Range(DomainHandle);

impl Range {
    pub fn push(message: impl FnOnce() -> String, bytes: Option<u64>) -> Option<Self> {
        let (domain, message) = ((*DOMAIN)?, CString::new(message()).ok()?);
        let payload = match bytes {
            Some(_) => PayloadType::NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
            None => PayloadType::NVTX_PAYLOAD_UNKNOWN,
        };
        let attributes = EventAttributes {
            version: nvtx_sys::NVTX_VERSION as u16,
            size: nvtx_sys::NVTX_EVENT_ATTRIBUTES_SIZE as u16,
            category: 0,
            colorType: 0,
            color: 0,
            payloadType: payload.into(),
            reserved0: 0,
            payload: PayloadValue { ullValue: bytes.unwrap_or(0) },
            messageType: MessageType::NVTX_MESSAGE_TYPE_ASCII.into(),
            message: MessageValue { ascii: message.as_ptr() },
        };
        nvtx_sys::domain_range_push_ex(domain, &attributes);
        Some(Self(domain))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        nvtx_sys::domain_range_pop(self.0);
    }
}
