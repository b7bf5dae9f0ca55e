//! The shape and the kind of a launch.

use cudarc::driver::LaunchConfig;

/// How many blocks a launch has, of how many threads, and whether they must all run at once.
///
/// ```
/// use nvshmem::Blocks;
///
/// let each_element = Blocks::covering(1_000_000, 256);
/// let each_pixel = Blocks::tiling([1920, 1080], [32, 8]).shared::<f32>(34 * 10);
/// let one_that_waits = Blocks::new(1, 256).collective();
/// assert_eq!(each_element, Blocks::new(3907, 256));
/// ```
///
/// The launch checks the numbers. One that has no blocks does nothing, unless it is collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Blocks {
    /// `None` for as many as can be resident.
    pub(super) grid: Option<[usize; 3]>,
    pub(super) block: [u32; 3],
    pub(super) shared_bytes: usize,
    pub(super) collective: bool,
}

impl Blocks {
    /// So many blocks of so many threads.
    pub fn new(blocks: usize, threads: u32) -> Self {
        let (grid, block) = (Some([blocks, 1, 1]), [threads, 1, 1]);
        Self { grid, block, shared_bytes: 0, collective: false }
    }

    /// Enough blocks of `threads` to give each of `len` elements a thread. The last block may have
    /// threads to spare.
    pub fn covering(len: usize, threads: u32) -> Self {
        Self::tiling([len], [threads])
    }

    /// The same in up to three dimensions, `x` first.
    pub fn tiling<const N: usize>(extent: [usize; N], threads: [u32; N]) -> Self {
        const { assert!(N <= 3, "a grid has at most three dimensions") };
        let (mut grid, mut block) = ([1; 3], [1; 3]);
        for axis in 0..N {
            grid[axis] = extent[axis].div_ceil(threads[axis].max(1) as usize);
            block[axis] = threads[axis];
        }
        Self { grid: Some(grid), block, ..Self::new(1, 1) }
    }

    /// A [`collective`](Self::collective) launch of as many blocks as fit:
    /// [`Kernel::max_blocks`](crate::Kernel::max_blocks).
    pub fn resident(threads: u32) -> Self {
        Self { grid: None, ..Self::new(1, threads).collective() }
    }

    /// Keeps all the blocks resident at once, as a kernel needs if it waits or calls a collective.
    ///
    /// The launch then counts as one of this PE's collectives: it starts after the earlier ones, and
    /// later ones, allocations included, start after it ends. Those of
    /// [duplicates](crate::Team::duplicate) are not ordered with it. It does not communicate, so grids
    /// may differ between PEs.
    pub fn collective(self) -> Self {
        Self { collective: true, ..self }
    }

    /// Gives each block dynamic shared memory for `len` elements.
    pub fn shared<T>(self, len: usize) -> Self {
        Self { shared_bytes: len.saturating_mul(size_of::<T>()), ..self }
    }

    pub(super) fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }
}

impl From<LaunchConfig> for Blocks {
    fn from(config: LaunchConfig) -> Self {
        Self {
            grid: Some(<[u32; 3]>::from(config.grid_dim).map(|len| len as usize)),
            block: config.block_dim.into(),
            shared_bytes: config.shared_mem_bytes as usize,
            collective: false,
        }
    }
}
