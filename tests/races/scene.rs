//! What a case is given.

use nvshmem::{Buffer, Outcome, Pe, PeId, Queue, Signal, Signals, View};

pub const A: PeId = PeId::new(0);
pub const B: PeId = PeId::new(1);
pub const C: PeId = PeId::new(2);
/// The elements of a part.
pub const PART: usize = 4;

pub type Case = fn(&Scene) -> Outcome;

pub struct Scene {
    pub pe: Pe,
    pub q: Queue,
    pub mended: bool,
    pub data: Buffer<u32>,
    pub signals: Signals,
}

impl Scene {
    pub fn play(pe: &Pe, mended: bool, case: impl FnOnce(&Self) -> Outcome) -> Outcome {
        let (q, data, signals) = (pe.on(pe.stream())?, pe.zeros(64 * PART)?, pe.signals(2)?);
        let scene = Self { pe: pe.clone(), q, mended, data, signals };
        case(&scene)?;
        scene.q.barrier_all()?;
        Ok(scene.q.wait()?)
    }

    pub fn is(&self, pe: PeId) -> bool {
        self.pe.id() == pe
    }

    pub fn part(&self, index: usize) -> View<'_, u32> {
        self.data.slice(index * PART..(index + 1) * PART).unwrap()
    }

    pub fn word(&self) -> View<'_, u32> {
        self.data.element(0).unwrap()
    }

    pub fn signal(&self, index: usize) -> Signal<'_> {
        self.signals.get(index).unwrap()
    }

    /// Takes the step that the racy program lacks.
    pub fn mend(&self, step: impl FnOnce(&Queue) -> nvshmem::Result<()>) -> nvshmem::Result<()> {
        if self.mended { step(&self.q) } else { Ok(()) }
    }

    pub fn second_queue(&self) -> Result<Queue, Box<dyn std::error::Error>> {
        Ok(self.pe.on(&self.pe.context().new_stream()?)?)
    }
}
