//! A linked program, and what each of its kernels can reach.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::super::code::{Body, CallSite, Line, Location, Op, RESERVED_SHARED, Shared, Value};
use super::declaration::Parameter;
use super::decode::decode;
use super::lexer::Result;
use super::link::{Callee, Import, Kernel, Linked, Symbol, Variable};

#[derive(Debug)]
pub struct Program {
    linked: Linked,
    bodies: Vec<OnceLock<Result<Body>>>,
    needs: Vec<OnceLock<Result<Arc<Needs>>>>,
}

/// What a kernel can reach. A call through a pointer reaches every function of that signature whose
/// address is taken anywhere.
#[derive(Debug, Default)]
pub struct Needs {
    /// The size of its static shared memory, up to where the dynamic part starts.
    pub shared_bytes: u64,
    /// Indices into the program's imports.
    pub imports: Vec<usize>,
    /// Indices of variables that no text defines.
    pub undefined: Vec<usize>,
    /// If there is one, the kernel cannot be launched.
    pub unsupported: Option<Unsupported>,
    pub(in super::super) function: u32,
    pub(in super::super) functions: BTreeSet<u32>,
    /// The address of each shared variable, in the order of their ids.
    pub(in super::super) shared: Vec<((u32, u32), u64)>,
    pub(in super::super) uses_reserved_shared: bool,
}

/// An instruction that the interpreter does not have.
#[derive(Clone, Debug)]
pub struct Unsupported {
    pub instruction: String,
    /// Its line, then each into which that was inlined.
    pub lines: Vec<Line>,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` is not emulated", self.instruction)?;
        self.lines.iter().try_for_each(|line| write!(f, "\n    at {line}"))
    }
}

impl Program {
    /// Links texts, each given after a name for errors. Functions' bodies are not yet read.
    pub fn link(texts: &[(&str, &str)]) -> Result<Self> {
        let linked = Linked::new(texts)?;
        let bodies = linked.functions.iter().map(|_| OnceLock::new()).collect();
        let needs = linked.kernels.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { linked, bodies, needs })
    }

    /// Reads every body now, to find malformed ones.
    pub fn check(&self) -> Result<()> {
        self.pointers().map(drop)
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.linked.kernels
    }

    pub fn imports(&self) -> &[Import] {
        &self.linked.imports
    }

    pub fn variables(&self) -> &[Variable] {
        &self.linked.variables
    }

    /// Reads the functions that a kernel can reach, the first time that it is asked.
    pub fn needs(&self, kernel: usize) -> Result<Arc<Needs>> {
        self.needs[kernel].get_or_init(|| self.survey(kernel).map(Arc::new)).clone()
    }

    /// An instruction's source line, then each into which that was inlined.
    pub fn lines(&self, location: Location) -> impl Iterator<Item = &Line> {
        let body = self.body(location.function);
        let place = |index: u32| &body.places[index as usize];
        let first = place(body.code[location.instruction as usize].place);
        std::iter::successors(Some(first), move |inner| inner.1.map(place)).map(|place| &place.0)
    }

    /// The body of a function that a launched kernel can reach.
    pub(in super::super) fn body(&self, function: u32) -> &Body {
        self.decoded(function).expect("the kernel's needs are known")
    }

    pub(in super::super) fn callee(&self, function: u32) -> (&str, Callee) {
        let function = &self.linked.functions[function as usize];
        (&function.name, function.callee)
    }

    /// A function's parameters and results.
    pub(in super::super) fn signature(&self, function: u32) -> (&[Parameter], &[Parameter]) {
        let head = &self.linked.functions[function as usize].head;
        (&head.parameters, &head.results)
    }

    pub(in super::super) fn can_call(&self, site: &CallSite, function: u32) -> bool {
        self.linked.functions[function as usize].head.fits(site)
    }

    fn decoded(&self, function: u32) -> Result<&Body> {
        let body = self.bodies[function as usize].get_or_init(|| decode(&self.linked, function));
        body.as_ref().map_err(Clone::clone)
    }

    /// The functions whose addresses are taken.
    fn pointers(&self) -> Result<BTreeSet<u32>> {
        let mut found = BTreeSet::new();
        for function in 0..self.bodies.len() as u32 {
            found.extend(&self.decoded(function)?.pointers);
        }
        for (_, symbol) in self.variables().iter().flat_map(|variable| &variable.addresses) {
            found.extend(if let Symbol::Function(function) = symbol {
                Some(function)
            } else {
                None
            });
        }
        Ok(found)
    }

    fn survey(&self, kernel: usize) -> Result<Needs> {
        let function = self.kernels()[kernel].function;
        let mut needs = Needs { function, ..Needs::default() };
        let (mut shared, mut variables, mut pointers) = (Vec::new(), Vec::new(), None);
        let mut waiting = vec![function];
        while let Some(function) = waiting.pop() {
            if !needs.functions.insert(function) {
                continue;
            }
            if let (_, Callee::Import(import)) = self.callee(function) {
                needs.imports.push(import);
            }
            let body = self.decoded(function)?;
            shared.extend(&body.shared);
            if let (None, Some((instruction, text))) = (&needs.unsupported, &body.unsupported) {
                let lines = self.lines(Location { function, instruction: *instruction });
                let (instruction, lines) = (text.clone(), lines.cloned().collect());
                needs.unsupported = Some(Unsupported { instruction, lines });
            }
            for instruction in &body.code {
                match &instruction.op {
                    Op::Get(Value::Variable(variable), _) => variables.push(*variable),
                    Op::Get(Value::ReservedShared, _) => needs.uses_reserved_shared = true,
                    Op::Call(site) if site.function.is_some() => waiting.extend(site.function),
                    Op::Call(site) => {
                        let all = pointers.take().map_or_else(|| self.pointers(), Ok)?;
                        waiting.extend(all.iter().filter(|&&callee| self.can_call(site, callee)));
                        pointers = Some(all);
                    }
                    _ => {}
                }
            }
        }
        needs.imports.sort_unstable();
        needs.undefined = self.undefined(variables);
        needs.lay_out(shared);
        Ok(needs)
    }

    /// The undefined among some variables and those that their values point at.
    fn undefined(&self, mut waiting: Vec<u32>) -> Vec<usize> {
        let mut seen = HashSet::new();
        while let Some(index) = waiting.pop() {
            if seen.insert(index as usize) {
                for (_, symbol) in &self.variables()[index as usize].addresses {
                    waiting.extend(if let Symbol::Variable(next) = symbol {
                        Some(next)
                    } else {
                        None
                    });
                }
            }
        }
        let is_undefined =
            |index: &usize| seen.contains(index) && !self.variables()[*index].defined;
        (0..self.variables().len()).filter(is_undefined).collect()
    }
}

impl Needs {
    /// Places the static variables one after another, and all the dynamic ones after them.
    fn lay_out(&mut self, mut variables: Vec<Shared>) {
        variables.sort_unstable_by_key(|variable| variable.id);
        variables.dedup();
        let (mut end, mut dynamic_align) = (RESERVED_SHARED, 1);
        for &Shared { id, size, align } in &variables {
            let start = end.next_multiple_of(align);
            self.shared.push((id, start));
            match size {
                Some(size) => end = (start + size).min(1 << 40),
                None => dynamic_align = dynamic_align.max(align).max(16),
            }
        }
        end = end.next_multiple_of(dynamic_align);
        self.shared_bytes = end - RESERVED_SHARED;
        for (variable, (_, address)) in variables.iter().zip(&mut self.shared) {
            *address = if variable.size.is_some() { *address } else { end };
        }
    }
}
