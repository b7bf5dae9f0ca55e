//! Reading and linking.

use crate::machine::{Machine, kernel};
use crate::ptx::{
    Error, Grid, Import, Kernel, Launch, Needs, Parameter, Program, Space, Unsupported, Variable,
};

const HEAD: &str = ".version 8.0 .target sm_80, debug .address_size 64\n";

fn link(texts: &[&str]) -> Result<Program, Error> {
    let texts: Vec<_> = texts.iter().map(|text| format!("{HEAD}{text}")).collect();
    let named: Vec<_> = ["a", "b", "c"].into_iter().zip(texts.iter().map(String::as_str)).collect();
    Program::link(&named)
}

/// What a thread stores through `%out`.
fn results(declarations: &str, body: &str, count: usize) -> Vec<u32> {
    let mut machine = Machine::new();
    let (launch, out) = machine.prepare(declarations, body, 1);
    machine.finish(launch).unwrap();
    machine.words(out, count)
}

#[test]
fn kernels_are_listed_with_their_parameters() {
    let program = link(&[".shared .align 4 .b8 tile[10]; .shared .b8 unused[99];
        .extern .shared .align 32 .b8 rest[];
        .visible .entry first(.param .u8 flag, .param .u64 .ptr .global .align 1 data,
            .param .align 16 .b8 pair[20]) .maxntid 256, 1, 1 .minnctapersm 2
        { .reg .b32 r; .shared .f64 own; mov.u32 r, rest; mov.u32 r, own; mov.u32 r, tile; }
        .entry second .reqntid 8, 4 { ret; }"])
    .unwrap();
    let [first, second]: &[Kernel; 2] = program.kernels().try_into().unwrap();
    let layout = |own: &Parameter| (own.name.clone(), own.size, own.align, own.offset);
    let expected =
        [("flag".into(), 1, 1, 0), ("data".into(), 8, 8, 8), ("pair".into(), 20, 16, 16)];
    assert_eq!(first.parameters.iter().map(layout).collect::<Vec<_>>(), expected);
    assert_eq!((first.argument_bytes, first.max_threads), (36, Some([256, 1, 1])));
    assert_eq!((second.name.as_str(), second.required_threads), ("second", Some([8, 4, 1])));
    assert_eq!([0, 1].map(|kernel| program.needs(kernel).unwrap().shared_bytes), [32, 0]);

    let launch = Launch { arguments: vec![0; 36], ..Machine::new().install(program) };
    let refused = [
        (Launch { block: [16, 17, 1], ..launch.clone() }, "more than 256 threads"),
        (Launch { grid: [1, 0, 1], ..launch.clone() }, "no threads"),
        (Launch { dynamic_shared: u32::MAX, ..launch.clone() }, "bytes of shared memory"),
        (Launch { arguments: vec![0; 8], ..launch.clone() }, "36 bytes of arguments, not 8"),
        (Launch { kernel: 1, ..launch }, "second: it needs blocks of [8, 4, 1]"),
    ];
    for (launch, expected) in refused {
        let error = Grid::new(launch).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn texts_share_only_their_public_names() {
    let returning = |head: &str, name: &str, value: &str| {
        format!("{head} .func (.reg .u32 r) {name}() {{ {value}; }}\n")
    };
    let first = [
        ".extern .global .u32 theirs; .global .u32 own = 1; .common .global .u32 pool[1];",
        ".extern .func (.reg .u32 r) other(); .func (.reg .u32 r) nickname();",
        &returning(".weak", "chosen", "mov.u32 r, 10"),
        &returning("", "private", "ld.global.u32 r, [own]"),
        ".alias nickname, private;
        .entry test(.param .u64 out) { .reg .b32 r<4>; .reg .b64 p; ld.param.u64 p, [out];
            call (r0), nickname; call (r1), other; call (r2), chosen; ld.global.u32 r3, [theirs];
            st.global.v4.u32 [p], {r0, r1, r2, r3}; }",
    ];
    let second = [
        ".visible .global .u32 theirs = 7; .global .u32 own = 2; .common .global .u32 pool[3];",
        &returning(".visible", "chosen", "mov.u32 r, 20"),
        &returning("", "private", "ld.global.u32 r, [own]"),
        &returning(".visible", "other", "call (r), private"),
    ];
    let program = link(&[&first.concat(), &second.concat()]).unwrap();
    let pools = program.variables().iter().filter(|variable| variable.name == "pool");
    assert_eq!(pools.map(|pool| pool.size).collect::<Vec<_>>(), [12]);
    assert!(program.imports().is_empty());

    let mut machine = Machine::new();
    let (launch, out) = (machine.install(program), machine.allocate(16));
    machine.finish(Launch { arguments: out.to_le_bytes().into(), ..launch }).unwrap();
    assert_eq!(machine.words(out, 4), [1, 2, 20, 7]);
}

#[test]
fn variables_have_their_initial_bytes() {
    let program = link(&[".const .align 8 .s16 grid[][3] = {{1, -2}, {0x304}};
        .global .v2 .f32 pair = {.5, -2e0};
        .global .u64 pointer = generic(grid) + 6;
        .global .u8 bytes[4] = {0xff00(generic(pair) + 256), 0xFF(1000 + 546), 7};"])
    .unwrap();
    let describe = |variable: &Variable| {
        let mut bytes = vec![0; variable.size as usize];
        variable.initialise(&mut bytes, &[0x1100, 0x2200, 0, 0]);
        (variable.space, variable.align, bytes)
    };
    let expected = [
        (Space::Constant, 8, vec![1, 0, 0xfe, 0xff, 0, 0, 4, 3, 0, 0, 0, 0]),
        (Space::Global, 8, [0.5, -2.0].map(f32::to_le_bytes).concat()),
        (Space::Global, 8, 0x1106_u64.to_le_bytes().into()),
        (Space::Global, 1, vec![0x23, 0x0a, 7, 0]),
    ];
    assert_eq!(program.variables().iter().map(describe).collect::<Vec<_>>(), expected);
}

#[test]
fn a_kernel_needs_only_what_it_can_reach() {
    let program =
        link(&[".extern .func (.param .b32 r) near(.param .b64 a, .param .align 2 .b8 h[2]);
        .extern .func far(); .extern .func vprintf(.param .b64 a, .param .b64 b);
        .extern .global .u32 missing; .extern .const .u32 unused;
        .global .u64 pointer = generic(missing);
        .func tensor(.param .b32 x) { wgmma.fence.sync.aligned; }
        .func helper() { call far; }
        .global .u64 table[2] = {helper, tensor};
        .entry direct() { .param .b64 a; .param .b8 h[2]; .reg .b64 r;
            call near, (a, h); ld.global.u64 r, [pointer]; }
        .entry indirect() { .reg .b64 r; shape: .callprototype _ (); call r, (), shape; }"])
        .unwrap();
    let describe = |own: &Import| (own.name.clone(), own.parameters.clone(), own.result);
    let imports: Vec<_> = program.imports().iter().map(describe).collect();
    assert_eq!(imports, [("near".into(), vec![8, 2], 4), ("far".into(), vec![], 0)]);
    for (kernel, expected) in [(vec![0], vec![0]), (vec![1], vec![])].into_iter().enumerate() {
        let Needs { imports, undefined, unsupported, .. } = &*program.needs(kernel).unwrap();
        assert_eq!((imports.clone(), undefined.clone()), expected);
        assert!(unsupported.is_none());
    }
}

#[test]
fn an_unsupported_instruction_refuses_the_launch_with_its_source_line() {
    let instructions = [
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%rd0, %rd1}, {%rd2}, {%rd3}, {%rd4, %rd5}",
        "@%p0 tex.2d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%rd0, {%r4, %r5}]",
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r0], [%rd0], 16, [%r1]",
        "mbarrier.arrive.expect_tx.shared.b64 %rd0, [%r0], 16",
        "multimem.st.global.b32 [%rd0], %r0",
        "barrier.cluster.arrive",
        "add.sideways.s32 %r0, %r1, %r2",
        "ld.global.v4.u64 {%rd0, %rd1, %rd2, %rd3}, [%out]",
        "vabsdiff4.u32.u32.u32 %r0.b0, %r1, %r2, %r3",
        "max.f32 %r0, %r1, %r2, %r3",
        "ld.global.u32 %r0, [inner]",
    ];
    for instruction in instructions {
        let body = format!(
            ".global .u32 inner; .loc 1 30 5\n.loc 2 8 1, function_name $L__name+4, inlined_at 1 30 5\n{};",
            instruction.replace(", ", ",\n\t")
        );
        let files = r#".file 1 "caf\303\251.cu" .file 2 "header.h", 1700000000, 64"#;
        let (launch, _) = Machine::new().prepare(files, &body, 1);
        let found: Unsupported = launch.program.needs(0).unwrap().unsupported.clone().unwrap();
        assert_eq!(found.instruction, instruction);
        let expected =
            format!("`{instruction}` is not emulated\n    at header.h:8\n    at café.cu:30");
        assert_eq!(Grid::new(launch).unwrap_err(), format!("cannot launch test: {expected}"));
    }
    let program = link(&[".entry wide() .reqnctapercluster 2, 1, 1 { ret; }"]).unwrap();
    let found = program.needs(0).unwrap().unsupported.clone().unwrap();
    assert_eq!(found.instruction, ".reqnctapercluster 2, 1, 1");
}

#[test]
fn malformed_declarations_are_errors_with_their_lines() {
    let deep = format!(".global .u32 x = {}1;", "(".repeat(100_000));
    let cases = [
        (".global .u32 x[2] = {1,\n2,\n3};", 4, "more values than elements"),
        (".global .u32 x[4000000000][4000000000];", 2, "x is too large"),
        (".global .align 3 .u32 x;", 2, "3 is not an alignment"),
        (".global .u31 x;", 2, "expected a type, found `.u31`"),
        (".global .u32 x = 1 / 0;", 2, "this `/` has no value"),
        ("/* two\nlines */ .global .u64 x = y;", 3, "y is no function or global variable"),
        (".global .u32 x;\n.func x();", 3, "x is declared as something else in a, line 2"),
        (".func f() {}\n.func f() {}", 3, "f is already defined in a, line 2"),
        ("\n.entry k() { ret; // }", 3, "this `{` is never closed"),
        (".address_size 32", 2, "only `.address_size 64`"),
        (".func f(.param .u32 a", 2, "expected `,` or `)`, but the text ends"),
        (&deep, 2, "nested too deeply"),
    ];
    for (text, line, expected) in cases {
        let error = link(&[text]).unwrap_err();
        assert!(error.line == line && error.message.contains(expected), "{error}");
    }
    let error = link(&[".visible .global .u32 x;", "\n.visible .global .u32 x;"]).unwrap_err();
    assert_eq!(error.to_string(), "b, line 3: x is already defined in a, line 2");
    let error = Program::link(&[("image", "\x7fELF")]).unwrap_err();
    assert_eq!(error.to_string(), "image, line 1: PTX starts with `.version` and a number");
}

#[test]
fn malformed_bodies_are_errors_with_their_lines() {
    let cases = [
        ("add.u32 %r0, %r1, %r8;", "%r8 is not declared"),
        ("add.u32 %r0, %r1;", "expected 3 operands, found 2"),
        ("add.u32 %r0, %rd1, 1;", "expected a register of 32 bits, found one of 64"),
        ("add.u32 5, %r1, 1;", "expected a register for the result"),
        ("add.s32 %r0, %r1, 1.5;", "expected an integer"),
        ("ld.v2.u32 {%r0}, [%out];", "expected 2 elements, found 1"),
        ("ld.u32 %r0, %out;", "expected an address"),
        ("ld.shared.u32 %r0, [x];", "expected a shared variable"),
        ("{ inner: } bra inner;", "there is no label inner"),
        ("again: again:", "the label again is defined twice"),
        ("call f, (%rd0);", "this call does not fit f"),
        ("mov.u32 %r0, 1 ret;", "expected `;`, found `ret`"),
    ];
    for (body, expected) in cases {
        let text = kernel(".global .u32 x; .func f(.param .b32 a);", &format!("\n{body}"));
        let program = Program::link(&[("test", &text)]).unwrap();
        let error = program.check().unwrap_err();
        assert!(error.line == 5 && error.message.contains(expected), "{error}");
        assert_eq!(program.needs(0).unwrap_err(), error);
    }
}

#[test]
fn constants_are_expressions_as_in_c() {
    let cases = [
        ("1 + 2 * 3 - 010 % 3", 5),
        ("-7 / 2", -3),
        ("-8 >> 1 | 0b1", -3),
        ("(.u64)-8 >> 60", 15),
        ("1 << 4 ^ 0x11U & ~1", 0),
        ("(3 < 4) + (4 <= 4) + (5 > 6) + (1 >= 2) + (2 == 2) + (2 != 2)", 3),
        ("!0 && (0 || WARP_SZ) ? WARP_SZ : 9", 32),
        ("1.5e+1 / 2.0", 7.5_f32.to_bits() as i32),
        ("-0f3F800000", (-1.0_f32).to_bits() as i32),
    ];
    for (expression, expected) in cases {
        assert_eq!(
            results("", &format!("st.b32 [%out], {expression};"), 1),
            [expected as u32],
            "{expression}"
        );
    }
}

#[test]
fn what_people_write_by_hand_is_read() {
    let declarations = ".global .u32 list[3] = {5, 6, 7};\r
        .func (.reg .u32 sum, .reg .pred odd) add(.reg .u32 a, .reg .f32 b) {\r
            cvt.rzi.u32.f32 sum, b; add.u32 sum, sum, a; and.b32 a, sum, 1; setp.ne.u32 odd, a, 0; }";
    let body = ".reg.v2.u32 v; .reg .u32 x1<3>;\r
        ld.global .u32 v.x, list[2]; mov.u32 v.y, 1; mov.v2.u32 v, {v.g, v.r};
        st.v2.u32 [%out], v; /* } */ .pragma \"}\";
        { .reg .u32 %t; mov.u32 %t, 9; bra skip; trap; skip: st.u32 [%out + 12 - 4], %t; }
        { bra skip; trap; skip: st.u32 [%out+12], %t; }
        call.uni (x12, %p0), add, (v.y, 2.0); @!%p0 trap; @%p0 st.u32 [%out+16], x12;
        createpolicy.fractional.L2::evict_last.b64 %rd0, 1.0; prefetch.global.L2 [%out];
        ld.global.nc.L1::no_allocate.L2::cache_hint.u32 %r0, [list+4], %rd0; st.u32 [%out+20], %r0;
        stacksave.u64 %rd1; alloca.u64 %rd2, 400000; stackrestore.u64 %rd1; alloca.u64 %rd2, 400000, 16;";
    assert_eq!(results(declarations, body, 6), [1, 7, 9, 0, 9, 6]);
    assert!(Program::link(&[("from C", &format!("{HEAD}\0"))]).is_ok());
}

#[test]
fn the_dialect_of_rustc_is_read() {
    let declarations = ".func _RNv4core5panic\n()\n.noreturn;
        .global .align 1 .b8 anon_$_8d_$_0[3] = {115, 114};
        .global .align 8 .u64 anon_$_8d_$_1[2] = {generic(anon_$_8d_$_0), 38654705699};
        .func (.param .align 16 .b8 func_retval0[16]) wide() {
            st.param.v2.b64 [func_retval0], {3, -1}; ret; }
        .func _RNv4core5panic\n()\n.noreturn\n{ trap; exit; }";
    let body = "{ // callseq 0, 0
        .param .align 16 .b8 retval0[16];
        call.uni (retval0), wide, ();
        ld.param.v2.b64 {%rd0, %rd1}, [retval0];
        } // callseq 0
        mov.pred %p0, -1; setp.eq.b64 %p1, %rd1, -1; and.pred %p0, %p0, %p1; @%p0 bra $L__BB0_2;
        call.uni _RNv4core5panic, ();
        $L__BB0_2: ld.global.nc.b64 %rd2, [anon_$_8d_$_1]; ld.b8 %r0, [%rd2+1];
        { .reg .b32 tmp; mov.b64 {%r1, tmp}, %rd0; } st.global.v2.b32 [%out], {%r0, %r1};";
    assert_eq!(results(declarations, body, 2), [114, 3]);
}
