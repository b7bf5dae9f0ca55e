//! Loads, stores and atomic operations.

use super::super::code::{
    FIRST_PARAMETER, Form, Format, Instruction, Kind, Operand, Order, Space, Transfer, Update,
    WARP, lanes, ones,
};
use super::context::Context;
use super::fault::{Cause, Result, Site};
use super::host::{Access, Direction, Event, Host, Refusal};
use super::memory::Layout;
use super::turn::{Stop, Turn, site};
use super::warp::Poll;

/// What an instruction does with the context's data.
#[derive(Clone, Copy)]
enum Action<'a> {
    Load,
    Store,
    /// With each lane's two operands. The data become the old values.
    Update(&'a Update, &'a [[u128; WARP]; 2]),
}

fn updated(update: &Update, access: &Access, old: u128, [b, c]: [u128; 2]) -> u128 {
    match *update {
        Update::Swap => b,
        Update::CompareAndSwap => {
            if old == b {
                c
            } else {
                old
            }
        }
        Update::Apply(function, form) => {
            let ftz = access.space == Space::Global && form.ty.kind == Kind::Float(Format::F32);
            let (form, keep) = (Form { ftz, ..form }, ones(form.ty.bits.into()));
            (0..8 * access.width).step_by(form.ty.bits.into()).fold(0, |new, shift| {
                let inputs = [old, b, 0, 0].map(|whole| (whole >> shift) as u64 & keep);
                new | u128::from(form.apply(function, inputs) & keep) << shift
            })
        }
    }
}

/// Whether an access may have changed memory.
type Changed = std::result::Result<bool, Refusal>;

fn check(access: &Access, layout: Layout) -> Changed {
    let Access { addresses, width, .. } = *access;
    match lanes(access.lanes).find(|&lane| !layout.holds(addresses[lane], width)) {
        Some(culprit) => {
            Err(Refusal { culprit, message: layout.complaint(addresses[culprit], width) })
        }
        None => Ok(false),
    }
}

fn read(access: &Access, layout: Layout, words: &[u64], data: &mut [u128; WARP]) -> Changed {
    check(access, layout)?;
    for lane in lanes(access.lanes) {
        data[lane] = layout.read(words, lane, access.addresses[lane], access.width);
    }
    Ok(false)
}

impl Action<'_> {
    fn direction(self) -> Direction {
        match self {
            Self::Load => Direction::Read,
            Self::Store => Direction::Write,
            Self::Update(..) => Direction::Update,
        }
    }

    fn on_host(self, access: &Access, host: &mut dyn Host, data: &mut [u128; WARP]) -> Changed {
        let mut changed = matches!(self, Self::Store);
        match self {
            Self::Load => host.load(access, data),
            Self::Store => host.store(access, data),
            Self::Update(update, [b, c]) => host.update(access, &mut |lane, old| {
                let new = updated(update, access, old, [b[lane], c[lane]]);
                (data[lane], changed) = (old, changed || new != old);
                new
            }),
        }?;
        Ok(changed)
    }

    fn on_words(
        self,
        access: &Access,
        layout: Layout,
        words: &mut [u64],
        data: &mut [u128; WARP],
    ) -> Changed {
        if matches!(self, Self::Load) {
            return read(access, layout, words, data);
        }
        let mut changed = check(access, layout)?;
        for lane in lanes(access.lanes) {
            let (address, mut new) = (access.addresses[lane], data[lane]);
            if let Self::Update(update, [b, c]) = self {
                data[lane] = layout.read(words, lane, address, access.width);
                new = updated(update, access, data[lane], [b[lane], c[lane]]);
            }
            changed |= layout.write(words, lane, address, access.width, new);
        }
        Ok(changed)
    }
}

impl Turn<'_, '_> {
    pub fn load(&mut self, instruction: &Instruction, transfer: &Transfer) -> Result<Option<Stop>> {
        self.aim(instruction, transfer, self.path.lanes)?;
        self.access(transfer, self.path.lanes, Action::Load)?;
        Ok(self.unpack(instruction, transfer))
    }

    pub fn load_prefix(
        &mut self,
        instruction: &Instruction,
        transfer: &Transfer,
    ) -> Result<Option<Stop>> {
        let (sizes, width, mask) =
            (*self.input(instruction, 1), transfer.width as u64, self.path.lanes);
        let having = |bytes: u64| {
            lanes(mask).filter(|&lane| sizes[lane] >= bytes).fold(0, |all, lane| all | 1 << lane)
        };
        let (whole, mut values) = (having(width), [0; WARP]);
        self.aim(instruction, transfer, having(1))?;
        let starts = self.context.addresses;
        self.access(transfer, whole, Action::Load)?;
        lanes(whole).for_each(|lane| values[lane] = self.context.data[lane]);
        for byte in 0..width {
            let partial = having(byte + 1) & !whole;
            lanes(partial).for_each(|lane| self.context.addresses[lane] = starts[lane] + byte);
            self.access(&Transfer { width: 1, ..*transfer }, partial, Action::Load)?;
            lanes(partial)
                .for_each(|lane| values[lane] |= (self.context.data[lane] & 0xff) << (8 * byte));
        }
        self.context.data = values;
        Ok(self.unpack(instruction, transfer))
    }

    pub fn store(&mut self, instruction: &Instruction, transfer: &Transfer) -> Result {
        self.aim(instruction, transfer, self.path.lanes)?;
        self.pack(&instruction.inputs[1..], transfer);
        self.access(transfer, self.path.lanes, Action::Store)
    }

    pub fn atomic(
        &mut self,
        instruction: &Instruction,
        transfer: &Transfer,
        update: &Update,
    ) -> Result<Option<Stop>> {
        self.aim(instruction, transfer, self.path.lanes)?;
        let (mut operands, count) =
            ([[0; WARP]; 2], transfer.width / transfer.element.bytes() as usize);
        for (operand, elements) in operands.iter_mut().zip(instruction.inputs[1..].chunks(count)) {
            self.pack(elements, transfer);
            *operand = self.context.data;
        }
        self.access(transfer, self.path.lanes, Action::Update(update, &operands))?;
        Ok(self.unpack(instruction, transfer))
    }

    /// Joins each lane's elements into its data.
    fn pack(&mut self, elements: &[Operand], transfer: &Transfer) {
        let (bits, data) = (u32::from(transfer.element.bits), &mut self.context.data);
        for (index, &element) in elements.iter().enumerate() {
            let (values, shift) =
                (self.warp.input(self.body, &self.path.at, element), index as u32 * bits);
            let part = |lane: usize| u128::from((values[lane] & ones(bits)) << (shift % 64));
            match shift {
                0 => (0..WARP).for_each(|lane| data[lane] = part(lane)),
                1..64 => (0..WARP).for_each(|lane| data[lane] |= part(lane)),
                _ => (0..WARP).for_each(|lane| data[lane] |= part(lane) << 64),
            }
        }
    }

    /// Cuts each lane's data into the instruction's outputs, and moves on.
    fn unpack(&mut self, instruction: &Instruction, transfer: &Transfer) -> Option<Stop> {
        let (ty, data, results) = (transfer.element, &self.context.data, &mut self.context.results);
        let (keep, sign) = (ones(ty.bits.into()), if ty.pair { 0 } else { ty.sign() });
        for (index, &output) in instruction.outputs.iter().enumerate() {
            let shift = index as u32 * u32::from(ty.bits);
            let part =
                |word: u128| ((word as u64 >> (shift % 64) & keep) ^ sign).wrapping_sub(sign);
            match shift {
                0..64 => (0..WARP).for_each(|lane| results[lane] = part(data[lane])),
                _ => (0..WARP).for_each(|lane| results[lane] = part(data[lane] >> 64)),
            }
            self.warp.write(&self.path.at, output, results, self.path.lanes);
        }
        self.path.at.pc += 1;
        None
    }

    /// Works out the addresses, and checks that those of some lanes are aligned.
    fn aim(&mut self, instruction: &Instruction, transfer: &Transfer, mask: u32) -> Result {
        let bases = self.warp.input(self.body, &self.path.at, instruction.inputs[0]);
        let short = matches!(transfer.space, Some(Space::Shared | Space::Local | Space::Parameter));
        let (keep, addresses) = (ones(if short { 32 } else { 64 }), &mut self.context.addresses);
        (0..WARP)
            .for_each(|lane| addresses[lane] = bases[lane].wrapping_add(transfer.offset) & keep);
        let (width, is_odd) =
            (transfer.width, |address: u64| address & (transfer.width as u64 - 1) != 0);
        if is_odd(addresses.iter().fold(0, |all, address| all | address))
            && let Some(lane) = lanes(mask).find(|&lane| is_odd(addresses[lane]))
        {
            let address = addresses[lane];
            let space = transfer.space.unwrap_or(Space::of(address));
            let mut message =
                format!("the {space} address {address:#x} is misaligned for {width} bytes");
            if let Some(place) = self.context.host.locate(address) {
                message += &format!(": it is {place}");
            }
            return Err(site!(self).fault(lane, Cause::Misaligned, message));
        }
        Ok(())
    }

    /// Makes the access of some lanes, space by space.
    fn access(&mut self, transfer: &Transfer, mut mask: u32, action: Action) -> Result {
        while mask != 0 {
            let addresses = &mut self.context.addresses;
            let space_of = |address: u64| match transfer.space {
                None => Space::of(address),
                Some(Space::Parameter) if address < FIRST_PARAMETER => Space::Local,
                Some(space) => space,
            };
            let (space, mut part) = (space_of(addresses[mask.trailing_zeros() as usize]), mask);
            if matches!(transfer.space, None | Some(Space::Parameter)) {
                let base = if transfer.space.is_none() { space.base() } else { 0 };
                for lane in lanes(mask) {
                    match space_of(addresses[lane]) == space {
                        true => addresses[lane] -= base,
                        false => part &= !(1 << lane),
                    }
                }
            }
            self.access_in(space, transfer, part, action)?;
            mask &= !part;
        }
        Ok(())
    }

    fn access_in(
        &mut self,
        space: Space,
        transfer: &Transfer,
        mask: u32,
        action: Action,
    ) -> Result {
        let (&Transfer { width, order, scope, .. }, site) = (transfer, site!(self));
        let Context { host, addresses, data, .. } = &mut *self.context;
        let (direction, first) = (action.direction(), mask.trailing_zeros() as usize);
        let access = Access { site, lanes: mask, addresses, width, space, direction, order, scope };
        let refuse =
            |what| Refusal { culprit: first, message: format!("{space} memory cannot {what}") };
        let layout = || Layout::new(site.setup, site.path.at.top, space);
        let changed = match (space, action) {
            (Space::Constant | Space::Parameter, Action::Store | Action::Update(..)) => {
                Err(refuse("be written"))
            }
            (Space::Local, Action::Update(..)) => Err(refuse("take atomic operations")),
            (Space::Global | Space::Constant, _) => action.on_host(&access, *host, data),
            (Space::Parameter, _) => read(&access, layout(), &site.setup.arguments, data),
            (Space::Local, _) => {
                action.on_words(&access, layout(), self.warp.local.as_flattened_mut(), data)
            }
            (Space::Shared, _) => action.on_words(&access, layout(), self.shared, data),
        };
        let changed = changed
            .map_err(|refusal| site.fault(refusal.culprit, Cause::Address, refusal.message))?;
        match space {
            // No other thread can see or change these.
            Space::Local | Space::Parameter => return Ok(()),
            Space::Shared => host.observe(&Event::Shared(access)),
            _ => {}
        }
        if changed {
            self.context.note_change(self.warp, space == Space::Global);
        } else if order != Order::Plain && direction != Direction::Write {
            let (address, value) =
                (space.base() + addresses[first], data[first] as u64 & ones(8 * width as u32));
            self.path.poll = Some(Poll { address, width, value });
            self.context.note_poll(self.warp, mask, self.path.at.pc, address);
        }
        Ok(())
    }
}
