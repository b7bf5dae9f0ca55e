//! Other PEs' memory, where this GPU can address it directly.

use nvshmem_device::Span;
use nvshmem_sys as sys;

use bytemuck::Pod;

use super::allocation::span;
use super::{Remote, View};
use crate::error::Result;
use crate::team::Team;

/// Another PE's elements, mapped into this GPU's address space.
///
/// cudarc takes it as a device pointer and as a kernel argument. It is not symmetric memory, so a
/// kernel must use it with plain loads and stores.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let values = pe.from_slice(&[pe.id().index()])?;
/// if let Some(theirs) = values.at(pe.next()).peer_view()? {
///     assert_eq!(pe.stream().clone_dtoh(&theirs)?, [pe.next().index()]);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PeerView<'a, T>(pub(crate) View<'a, T>);

/// The elements of every member of a team at once, through an NVLink multicast address.
///
/// Only `multimem` instructions may use it, so it is a kernel argument and nothing else.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// let values = pe.zeros::<f32>(256)?;
/// let everywhere = values.view().multicast_view(pe.world())?; // `None` without NVSwitch
/// assert!(everywhere.is_none_or(|view| view.len() == 256));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MulticastView<'a, T>(pub(crate) View<'a, T>);

impl<'a, T: Pod> Remote<'a, T> {
    /// These elements as this GPU addresses them, or `None` if the PE is across the network.
    ///
    /// # Errors
    /// [`Error::NoSuchPe`](crate::Error::NoSuchPe), [`Error::NotAMember`](crate::Error::NotAMember).
    #[doc(alias = "nvshmem_ptr")]
    pub fn peer_view(self) -> Result<Option<PeerView<'a, T>>> {
        let offset = self.view.owner.offset_at(self.pe)?;
        Ok(offset
            .map(|offset| PeerView(self.view.moved_to(self.view.address().wrapping_add(offset)))))
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// These elements on every member of `team`, or `None` if the team has no NVLink multicast.
    ///
    /// # Errors
    /// [`Error::NotRunning`](crate::Error::NotRunning), [`Error::NotAMember`](crate::Error::NotAMember).
    #[doc(alias = "nvshmemx_mc_ptr")]
    pub fn multicast_view(self, team: &'a Team) -> Result<Option<MulticastView<'a, T>>> {
        let runtime = self.owner.runtime();
        runtime.check_job("multicast_view", team.runtime())?;
        self.owner.require_on(team.group())?;
        let _library = runtime.library("multicast_view")?;
        // SAFETY: the team is live and the address is symmetric.
        let address = unsafe { sys::nvshmemx_mc_ptr(team.as_raw(), self.as_raw().cast()) } as u64;
        Ok((address != 0).then(|| MulticastView(self.moved_to(address))))
    }

    fn moved_to(self, address: u64) -> Self {
        let span: Span<T> = span(address, self.len());
        Self { span, ..self }
    }
}

macro_rules! accessors {
    ($($type:ident),*) => {$(
        impl<T: Pod> $type<'_, T> {
            /// The number of elements.
            pub fn len(&self) -> usize {
                self.0.len()
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.0.is_empty()
            }

            /// The device address of the first element, valid while what it borrows lives.
            pub fn as_raw(&self) -> *mut T {
                self.0.as_raw()
            }
        }
    )*};
}

accessors!(PeerView, MulticastView);
