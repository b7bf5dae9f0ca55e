//! Instructions that reach memory or order it.

use super::super::super::code::{
    Form, Op, Operand, Order, Scope, Slot, Space, Transfer, Type, Update, ones,
};
use super::super::super::compute::{self, Opcode};
use super::builder::{Decoder, Outcome, Problem};
use super::names::Place;
use super::operand::Argument;

const ORDERS: [(&str, Order); 7] = [
    ("weak", Order::Plain),
    ("volatile", Order::Volatile),
    ("relaxed", Order::Relaxed),
    ("acquire", Order::Acquire),
    ("release", Order::Release),
    ("acq_rel", Order::AcquireRelease),
    ("sc", Order::Sequential),
];
const SCOPES: [(&str, Scope); 5] = [
    ("cta", Scope::Block),
    ("cluster", Scope::Block),
    ("gpu", Scope::Device),
    ("gl", Scope::Device),
    ("sys", Scope::System),
];
/// Modifiers that only tell caches what to do.
const CACHING: [&str; 9] = ["ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "mmio"];

/// An `mbarrier` is three fields: from bit 0, arrivals still awaited, arrivals in a phase, the phase.
const FIELD: u32 = 20;

/// The low half of the operand is how many arrive. The high half is how many of them leave for good.
fn arrive(_: &Form, [old, operand, ..]: [u64; 4]) -> u64 {
    let awaited = old.wrapping_sub(operand) & ones(FIELD);
    let expected = (old >> FIELD).wrapping_sub(operand >> 32) & ones(FIELD);
    let phase = (old >> (2 * FIELD)) + u64::from(awaited == 0);
    (phase << FIELD | expected) << FIELD | if awaited == 0 { expected } else { awaited }
}

impl Opcode<'_> {
    /// Takes the modifiers that every access may have, and then requires that none is left. Also
    /// says whether a cache policy is among the operands.
    fn transfer(&mut self, ty: Type, order: Order, scope: Scope) -> Outcome<(Transfer, usize)> {
        let space = self.take_with(Space::named);
        let (order, scope) =
            (self.take_one(&ORDERS).unwrap_or(order), self.take_one(&SCOPES).unwrap_or(scope));
        let (width, policy) =
            (self.take_length() * ty.bytes() as usize, self.take("L2::cache_hint"));
        self.words.retain(|word| !word.starts_with("L1::") && !word.starts_with("L2::"));
        self.finish(&CACHING)?;
        let element = Type { bits: ty.bits.min(64), ..ty };
        let transfer = Transfer { space, offset: 0, element, width, order, scope };
        (1..=16).contains(&width).then_some((transfer, policy.into())).ok_or(Problem::Unsupported)
    }
}

impl Argument {
    /// An address as a base and an offset, which for a place includes its own.
    fn address(&self) -> Option<(&Self, u64)> {
        match self {
            Self::Address(base, offset) => {
                Some((base, offset.wrapping_add(base.address().map_or(0, |inner| inner.1))))
            }
            Self::Place(_, offset) => Some((self, *offset)),
            _ => None,
        }
    }
}

impl Decoder<'_> {
    /// The base of an address. Its offset goes into the transfer.
    fn base(&mut self, argument: &Argument, transfer: &mut Transfer) -> Outcome<Operand> {
        let Some((base, offset)) = argument.address() else {
            return self.malformed("expected an address in brackets");
        };
        transfer.offset = offset;
        let Argument::Place(place, _) = *base else {
            let short = matches!(base, Argument::Register(register) if register.bits == 32);
            return self.source(base, if short { Type::U32 } else { Type::U64 });
        };
        match (transfer.space, place.space()) {
            (None, own) => transfer.space = Some(own),
            (Some(Space::Constant), Space::Global) | (Some(Space::Parameter), Space::Local) => {}
            (Some(space), own) if space == own => {}
            (Some(space), _) => return self.malformed(format_args!("expected a {space} variable")),
        }
        Ok(self.address_of(place, 0, 64))
    }

    /// The registers of a transfer's elements.
    fn elements(
        &mut self,
        list: &Argument,
        transfer: &Transfer,
        loaded: bool,
    ) -> Outcome<Vec<Operand>> {
        let (ty, count) = (transfer.element, transfer.width / transfer.element.bytes() as usize);
        let sinks = vec![Argument::Sink; if matches!(list, Argument::Sink) { count } else { 0 }];
        let parts = if sinks.is_empty() { list.parts() } else { &sinks };
        if parts.len() != count {
            return self
                .malformed(format_args!("expected {count} elements, found {}", parts.len()));
        }
        let operand =
            |part| if loaded { self.output(part, ty, true) } else { self.input(part, ty, true) };
        parts.iter().map(operand).collect()
    }

    pub fn load_or_store(&mut self, mut opcode: Opcode) -> Outcome {
        let (loads, ty) = (opcode.name != "st", opcode.take_type()?);
        let (mut transfer, policy) = opcode.transfer(ty, Order::Plain, Scope::System)?;
        let arguments = self.between(2, 2 + policy)?;
        let (address, values) = (&arguments[usize::from(loads)], &arguments[usize::from(!loads)]);
        let mut elements = self.elements(values, &transfer, loads)?;
        match (address.address(), loads) {
            (Some((&Argument::Place(Place::Argument(slot), _), offset)), true) => {
                self.parameter(Op::Argument, slot, offset, &transfer, &elements);
            }
            (Some((&Argument::Place(Place::Frame(slot), _), offset)), _) => {
                let op = if loads { Op::FrameLoad } else { Op::FrameStore };
                self.parameter(op, slot, offset, &transfer, &elements);
            }
            (_, true) => {
                let base = self.base(address, &mut transfer)?;
                self.emit(Op::Load(transfer), &elements, &[base]);
            }
            (_, false) => {
                elements.insert(0, self.base(address, &mut transfer)?);
                self.emit(Op::Store(transfer), &[], &elements);
            }
        }
        Ok(())
    }

    /// An access to a parameter by its name, which can be checked now.
    fn parameter(
        &mut self,
        op: fn(u64, Type) -> Op,
        slot: Slot,
        offset: u64,
        &Transfer { element, width, .. }: &Transfer,
        elements: &[Operand],
    ) {
        let start = slot.offset.wrapping_add(offset);
        if offset.saturating_add(width as u64) > slot.size || start % element.bytes() != 0 {
            let (offset, size) = (offset as i64, slot.size);
            let message =
                format!("cannot reach {width} bytes at {offset} in a parameter of {size}");
            return self.emit(Op::Trap(message.into()), &[], &[]);
        }
        for (index, &register) in elements.iter().enumerate() {
            match op(start + index as u64 * element.bytes(), element) {
                store @ Op::FrameStore(..) => self.emit(store, &[], &[register]),
                load => self.emit(load, &[register], &[]),
            }
        }
    }

    pub fn atomic(&mut self, mut opcode: Opcode) -> Outcome {
        let name = opcode.take_with(|word| Type::named(word).map(|ty| (word, ty)));
        let (name, ty) = name.ok_or(Problem::Unsupported)?;
        let update = opcode.take_with(|word| compute::atomic(word, name));
        let update = update.ok_or(Problem::Unsupported)?;
        opcode.take("noftz");
        let (mut transfer, policy) = opcode.transfer(ty, Order::Relaxed, Scope::Device)?;
        let (fetches, operands) =
            (opcode.name == "atom", 1 + usize::from(matches!(update, Update::CompareAndSwap)));
        let count = usize::from(fetches) + 1 + operands;
        let mut arguments = self.between(count, count + policy)?;
        let outputs = if fetches {
            self.elements(&arguments.remove(0), &transfer, true)?
        } else {
            Vec::new()
        };
        let mut inputs = vec![self.base(&arguments[0], &mut transfer)?];
        for argument in &arguments[1..=operands] {
            inputs.extend(self.elements(argument, &transfer, false)?);
        }
        self.emit(Op::Atomic(transfer, update), &outputs, &inputs);
        Ok(())
    }

    pub fn convert_address(&mut self, mut opcode: Opcode) -> Outcome {
        let space = opcode.take_with(Space::named).ok_or(Problem::Unsupported)?;
        let operation = if opcode.take("to") { "sub.u64" } else { "add.u64" };
        opcode.finish(&["u64"])?;
        let [to, from] = self.exactly()?;
        let inputs = [self.source(&from, Type::U64)?, self.constant(space.base())];
        let output = self.destination(&to, Type::U64)?;
        self.step(operation, output, &inputs);
        Ok(())
    }

    pub fn test_space(&mut self, mut opcode: Opcode) -> Outcome {
        let space = opcode.take_with(Space::named).ok_or(Problem::Unsupported)?;
        opcode.finish(&[])?;
        let [to, from] = self.exactly()?;
        let (output, input) =
            (self.destination(&to, Type::PREDICATE)?, self.source(&from, Type::U64)?);
        self.emit(Op::IsIn(space), &[output], &[input]);
        Ok(())
    }

    pub fn fence(&mut self, mut opcode: Opcode) -> Outcome {
        // Every instruction that uses another proxy is refused, so there is nothing to order.
        if opcode.take("proxy") {
            return self.arguments().map(drop);
        }
        let usual = if opcode.name == "membar" { Order::Sequential } else { Order::AcquireRelease };
        let order = opcode.take_one(&ORDERS).unwrap_or(usual);
        let scope = opcode.take_one(&SCOPES).ok_or(Problem::Unsupported)?;
        opcode.finish(&["mbarrier_init"])?;
        self.emit(Op::Fence(order, scope), &[], &[]);
        Ok(())
    }

    /// `cp.async`, which here is complete at once.
    pub fn copy(&mut self, mut opcode: Opcode) -> Outcome {
        if !opcode.take("async") {
            return Err(Problem::Unsupported);
        }
        if opcode.take_any(&["commit_group", "wait_group", "wait_all"]).is_some() {
            opcode.finish(&[])?;
            return self.between(0, 1).map(drop);
        }
        if opcode.take("mbarrier") && opcode.take("arrive") {
            let count = self.constant(opcode.take("noinc").into());
            let ty = opcode.take_type()?;
            let (mut transfer, _) = opcode.transfer(ty, Order::Release, Scope::Block)?;
            let [address] = self.exactly()?;
            let inputs = [self.base(&address, &mut transfer)?, count];
            self.emit(Op::Atomic(transfer, Update::Apply(arrive, Form::new(ty, ty))), &[], &inputs);
            return Ok(());
        }
        opcode.take("global");
        let (mut store, policy) = opcode.transfer(Type::U32, Order::Plain, Scope::System)?;
        let arguments = self.between(3 + policy, 4 + policy)?;
        store.width = match arguments[2] {
            Argument::Number(size) => size.integer().unwrap_or(0) as usize,
            _ => 0,
        };
        if ![4, 8, 16].contains(&store.width) {
            return self.malformed("a copy has 4, 8 or 16 bytes");
        }
        let mut load = Transfer { space: Some(Space::Global), ..store };
        let (from, whole) =
            (self.base(&arguments[1], &mut load)?, self.constant(store.width as u64));
        let size = match arguments[..arguments.len() - policy].get(3) {
            None => whole,
            Some(&Argument::Register(ignore @ Operand { bits: 1, .. })) => {
                let nothing = self.constant(0);
                self.apply("selp.b32", 32, &[nothing, whole, ignore])
            }
            Some(size) => self.source(size, Type::U32)?,
        };
        let mut words: Vec<_> = (0..store.width / 4).map(|_| self.register(32)).collect();
        self.emit(Op::LoadPrefix(load), &words, &[from, size]);
        words.insert(0, self.base(&arguments[0], &mut store)?);
        self.emit(Op::Store(store), &[], &words);
        Ok(())
    }

    /// `mbarrier`, as accesses to its word. Counting bytes is for bulk copies, and is refused.
    pub fn memory_barrier(&mut self, mut opcode: Opcode) -> Outcome {
        let operations =
            ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"];
        let operation = opcode.take_any(&operations).ok_or(Problem::Unsupported)?;
        let (by_parity, ty) = (opcode.take("parity"), Type::U64);
        opcode.words.retain(|word| !matches!(*word, "b64" | "noComplete"));
        let order = match operation {
            "arrive" | "arrive_drop" => Order::Release,
            "test_wait" | "try_wait" => Order::Acquire,
            _ => Order::Plain,
        };
        let (mut transfer, _) = opcode.transfer(ty, order, Scope::Block)?;
        match (operation, &self.arguments()?[..]) {
            ("init", [address, count]) => {
                let inputs = [self.source(count, Type::U32)?, self.constant(1 << FIELD | 1)];
                let word = self.apply("mul.lo.u64", 64, &inputs);
                let base = self.base(address, &mut transfer)?;
                self.emit(Op::Store(transfer), &[], &[base, word]);
            }
            ("inval", [_]) => {}
            ("arrive" | "arrive_drop", [state, address, count @ ..]) if count.len() < 2 => {
                let mut count = match count {
                    [count] => self.source(count, Type::U32)?,
                    _ => self.constant(1),
                };
                if operation == "arrive_drop" {
                    count = self.derive(ty, &[count], |_, [count, ..]| count << 32 | count);
                }
                let (state, base) =
                    (self.destination(state, ty)?, self.base(address, &mut transfer)?);
                let update = Update::Apply(arrive, Form::new(ty, ty));
                self.emit(Op::Atomic(transfer, update), &[state], &[base, count]);
            }
            ("test_wait" | "try_wait", [done, address, state, hint @ ..]) if hint.len() < 2 => {
                let mut phase = self.source(state, if by_parity { Type::U32 } else { ty })?;
                if !by_parity {
                    phase = self.derive(ty, &[phase], |_, [state, ..]| state >> (2 * FIELD));
                }
                let base = self.base(address, &mut transfer)?;
                let word = self.fresh(Op::Load(transfer), 64, &[base]);
                let passed = |_: &Form, [word, phase, ..]: [u64; 4]| word >> (2 * FIELD) ^ phase;
                let passed = self.derive(Type::PREDICATE, &[word, phase], passed);
                let output = self.destination(done, Type::PREDICATE)?;
                self.assign(output, passed);
            }
            ("pending_count", [count, state]) => {
                let inputs = [self.source(state, ty)?, self.constant(ones(FIELD))];
                let output = self.destination(count, Type::U32)?;
                self.step("and.b64", output, &inputs);
            }
            _ => return self.malformed(format_args!("these are not the operands of {operation}")),
        }
        Ok(())
    }
}
