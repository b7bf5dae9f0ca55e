//! Every instruction form, in the interpreter and on a GPU.

mod forms;
mod operands;
mod tolerance;

use std::fmt::Write;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::machine::Machine;
use crate::ptx::{Launch, Program};
use crate::toolkit;
use forms::{Form, bits};

/// The assembler is quickest with neither many small kernels nor one huge one.
const FORMS_IN_A_KERNEL: usize = 32;
const BLOCK: usize = 32;
const ALL_CASES: usize = 2 * operands::EDGES * operands::EDGES;

/// Without a GPU, the results of one warp in this many are compared with a record of a GPU's. After
/// a change to the forms, the operands or `fastrand`, the test on a GPU gives the new record.
const SAMPLE: usize = 13;
const RECORD: u64 = 1808540704811476569;

/// A module in which thread `i` works out case `i` of each form.
struct Suite {
    forms: Vec<Form>,
    cases: usize,
    text: String,
    /// A column of cases for each type and position.
    operands: Vec<u64>,
    /// Where the columns of each form's sources start.
    columns: Vec<Vec<usize>>,
}

const PROLOGUE: &str = "(.param .u64 operands, .param .u64 results) {
    .shared .align 16 .b8 near[512];
    .reg .pred p, q;
    .reg .b32 r, s, %near, %tile;
    .reg .b64 %in, %cell, %start;
    mov.u32 r, %tid.x; mov.u32 s, near; mad.lo.u32 %near, r, 16, s;
    and.b32 s, r, 24; shl.b32 %tile, 0xff, s;
    mov.u32 s, %ctaid.x; mad.lo.u32 r, s, 32, r;
    ld.param.u64 %in, [operands]; mad.wide.u32 %in, r, 8, %in;
    ld.param.u64 %start, [results]; mad.wide.u32 %start, r, 16, %start;";

impl Suite {
    /// Takes every `step`th warp of the cases.
    fn new(step: usize) -> Self {
        let cases = (ALL_CASES / BLOCK).div_ceil(step) * BLOCK;
        let (forms, mut operands, mut columns) = (forms::all(), Vec::new(), Vec::new());
        let (mut text, mut known) =
            (String::from(".version 8.3\n.target sm_90\n.address_size 64\n"), Vec::new());
        for (index, form) in forms.iter().enumerate() {
            if index % FORMS_IN_A_KERNEL == 0 {
                writeln!(text, ".visible .entry forms{}{PROLOGUE}", index / FORMS_IN_A_KERNEL)
                    .unwrap();
            }
            let column = |(position, ty)| {
                cases
                    * known.iter().position(|own| *own == (position, ty)).unwrap_or_else(|| {
                        known.push((position, ty));
                        operands.extend(
                            operands::column(ty, position, ALL_CASES)
                                .chunks(BLOCK)
                                .step_by(step)
                                .flatten(),
                        );
                        known.len() - 1
                    })
            };
            let starts: Vec<_> =
                form.sources.iter().map(String::as_str).enumerate().map(column).collect();
            write_form(&mut text, form, &starts, 16 * cases * index).unwrap();
            columns.push(starts);
            if (index + 1) % FORMS_IN_A_KERNEL == 0 || index + 1 == forms.len() {
                text += "}\n";
            }
        }
        Self { forms, cases, text, operands, columns }
    }

    /// Each form has two words of results for each case.
    fn words(&self) -> usize {
        2 * self.cases * self.forms.len()
    }

    fn interpret(&self) -> Vec<u64> {
        let mut machine = Machine::new();
        let launch = machine.install(Program::link(&[("forms", &self.text)]).unwrap());
        let bytes: Vec<_> = self.operands.iter().flat_map(|word| word.to_le_bytes()).collect();
        let (operands, results) =
            (machine.allocate(bytes.len()), machine.allocate(8 * self.words()));
        machine.bytes(operands, bytes.len()).unwrap().copy_from_slice(&bytes);
        for kernel in 0..launch.program.kernels().len() {
            let (grid, block) = ([(self.cases / BLOCK) as u32, 1, 1], [BLOCK as u32, 1, 1]);
            let arguments = [operands, results].map(u64::to_le_bytes).concat();
            machine.finish(Launch { kernel, grid, block, arguments, ..launch.clone() }).unwrap();
        }
        let bytes = machine.bytes(results, 8 * self.words()).unwrap();
        bytes.chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap())).collect()
    }

    fn run_on_gpu(&self) -> Vec<u64> {
        let context = CudaContext::new(0).unwrap();
        let (module, stream) =
            (context.load_module(Ptx::from_src(&self.text)).unwrap(), context.default_stream());
        let operands = stream.clone_htod(&self.operands).unwrap();
        let mut results = stream.alloc_zeros::<u64>(self.words()).unwrap();
        let (grid_dim, block_dim) = (((self.cases / BLOCK) as u32, 1, 1), (BLOCK as u32, 1, 1));
        for kernel in 0..self.forms.len().div_ceil(FORMS_IN_A_KERNEL) {
            let function = module.load_function(&format!("forms{kernel}")).unwrap();
            let mut launch = stream.launch_builder(&function);
            launch.arg(&operands).arg(&mut results);
            // SAFETY: these are the kernel's two parameters, and they hold every case.
            unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }
                .unwrap();
        }
        stream.clone_dtoh(&results).unwrap()
    }

    /// The sources of a form's case, and what is specified of its results.
    fn case(&self, results: &[u64], form: usize, case: usize) -> (Vec<u64>, [u64; 2]) {
        let sources: Vec<_> =
            self.columns[form].iter().map(|start| self.operands[start + case]).collect();
        let words = &results[2 * (form * self.cases + case)..];
        let specified =
            [0, 1].map(|index| self.forms[form].specified(&sources, index, words[index]));
        (sources, specified)
    }

    /// Describes each form for which two runs differ by more than PTX allows.
    fn differences(&self, ours: &[u64], theirs: &[u64]) -> Vec<String> {
        let describe = |(index, form): (usize, &Form)| {
            let case = |case: usize| {
                let ((sources, ours), (_, theirs)) =
                    (self.case(ours, index, case), self.case(theirs, index, case));
                let agree = ours == theirs || form.is_near(&sources, ours[0], theirs[0]);
                (!agree).then(|| format!("{sources:x?} gives {ours:x?}, not {theirs:x?}"))
            };
            let wrong: Vec<_> = (0..self.cases).filter_map(case).collect();
            Some(format!("{} differs {} times: {}", form.code, wrong.len(), wrong.first()?))
        };
        self.forms.iter().enumerate().filter_map(describe).collect()
    }

    /// A hash of the results of the exact forms, in every `step`th warp.
    fn fingerprint(&self, results: &[u64], step: usize) -> u64 {
        let exact = (0..self.forms.len()).filter(|&form| self.forms[form].bound().is_none());
        let cases = (0..self.cases).filter(|case| (case / BLOCK).is_multiple_of(step));
        let words = exact
            .flat_map(|form| cases.clone().flat_map(move |case| self.case(results, form, case).1));
        words
            .fold(0, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    }
}

/// Writes a form, between the loads of its sources and the stores of its results.
fn write_form(
    text: &mut String,
    form: &Form,
    columns: &[usize],
    results: usize,
) -> std::fmt::Result {
    writeln!(text, "{{ add.u64 %cell, %start, {results};")?;
    for ((name, ty), column) in ["a", "b", "c", "e"].iter().zip(&form.sources).zip(columns) {
        let from = format!("[%in + {}]", 8 * column);
        match bits(ty) {
            1 => writeln!(
                text,
                ".reg .pred {name}; ld.volatile.u32 r, {from}; setp.ne.u32 {name}, r, 0;"
            ),
            bits => writeln!(text, ".reg .b{bits} {name}; ld.volatile.b{bits} {name}, {from};"),
        }?;
    }
    let mut stores = String::new();
    for ((name, ty), offset) in ["d", "x"].iter().zip(&form.results).zip([0, 8]) {
        let bits = bits(ty);
        if bits == 1 {
            writeln!(text, ".reg .pred {name};")?;
            writeln!(stores, "selp.u32 r, 1, 0, {name}; st.u32 [%cell + {offset}], r;")?;
        } else {
            writeln!(text, ".reg .b{bits} {name};")?;
            writeln!(stores, "st.b{bits} [%cell + {offset}], {name};")?;
        }
    }
    writeln!(text, "{}\n{stores}}}", form.code)
}

#[test]
fn every_form_is_ptx_needs_cargo() {
    toolkit::assemble(&Suite::new(SAMPLE).text);
}

#[test]
fn every_form_runs_as_it_did_on_a_gpu() {
    let suite = Suite::new(SAMPLE);
    assert_eq!(suite.fingerprint(&suite.interpret(), 1), RECORD);
}

#[test]
#[ignore = "needs a GPU"]
fn every_form_agrees_with_a_gpu() {
    let suite = Suite::new(1);
    let theirs = suite.run_on_gpu();
    let differences = suite.differences(&suite.interpret(), &theirs);
    assert!(
        differences.is_empty(),
        "{}\n{} of {} forms differ",
        differences.join("\n"),
        differences.len(),
        suite.forms.len()
    );
    assert_eq!(suite.fingerprint(&theirs, SAMPLE), RECORD);
}
