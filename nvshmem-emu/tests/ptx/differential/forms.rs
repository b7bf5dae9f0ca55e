//! Every form of every instruction that computes.
//!
//! A row is an instruction, its choices for the type `T`, and the types of its results and sources.
//! `<x,y>` stands for each in turn. An instruction without operands is given them. The sources are
//! `a`, `b`, `c` and `e`, and the results `d` and `x`. `%cell` and `%near` are the addresses of 16
//! bytes of global and of shared memory, `%tile` is the mask of the lane's eight, and `p`, `q`, `r`
//! and `s` are spare predicates and words.

const INTEGER: &str = "u16 u32 u64 s16 s32 s64";
const LONG: &str = "u32 u64 s32 s64";
const BITS: &str = "b16 b32 b64";
const HALVES: &str = "f16 f16x2";
const BRAINS: &str = "bf16 bf16x2";
const NARROW: &str = "f16 f16x2 bf16 bf16x2";

/// These are written out wherever they appear.
const LISTS: [(&str, &str); 4] = [
    ("ROUND", "<.rn,.rz,.rm,.rp>"),
    ("WHOLE", "<.rni,.rzi,.rmi,.rpi>"),
    ("ORDER", "<eq,ne,lt,le,gt,ge>"),
    ("TEST", "<eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan>"),
];

#[rustfmt::skip]
const ROWS: &[(&str, &str, &str)] = &[
    ("<add,sub,mul.lo,mul.hi,div,rem,min,max>.T", INTEGER, "T = T T"),
    ("<mad.lo,mad.hi,sad>.T", INTEGER, "T = T T T"),
    ("<add.sat,sub.sat,min.relu,max.relu>.T", "s32", "T = T T"),
    ("<add,min,max>.T", "u16x2 s16x2", "T = T T"),
    ("<min,max>.relu.T", "s16x2", "T = T T"),
    ("<mad,mad24>.hi.sat.T", "s32", "T = T T T"),
    ("mul.wide.T", "u16 s16", "u32 = T T"),
    ("mul.wide.T", "u32 s32", "u64 = T T"),
    ("mad.wide.T", "u16 s16", "u32 = T T u32"),
    ("mad.wide.T", "u32 s32", "u64 = T T u64"),
    ("mul24.<lo,hi>.T", "u32 s32", "T = T T"),
    ("mad24.<lo,hi>.T", "u32 s32", "T = T T T"),
    ("<abs,neg>.T", "s16 s32 s64", "T = T"),
    ("<dp4a,dp2a.lo,dp2a.hi>.T.<u32,s32>", "u32 s32", "T = T T T"),
    ("vabsdiff4.u32.u32.T<,.add>", "u32", "T = T T T"),
    ("<add,sub>.cc.T d, a, b; <addc,subc>.T x, c, e;", LONG, "T T = T T T T"),
    ("add.cc.T d, c, e; addc.cc.T d, a, b; addc.T x, 0, 0;", LONG, "T T = T T T T"),
    ("sub.cc.T d, c, e; subc.cc.T d, a, b; subc.T x, 0, 0;", LONG, "T T = T T T T"),
    ("sub.cc.T d, a, b; addc.T x, 0, 0;", LONG, "T T = T T"),
    ("add.cc.T d, a, b; subc.T x, 0, 0;", LONG, "T T = T T"),
    ("mad.<lo,hi>.cc.T d, a, b, c; madc.<lo,hi>.T x, a, b, e;", LONG, "T T = T T T T"),
    ("add.cc.T d, c, e; madc.<lo,hi>.cc.T d, a, b, c; addc.T x, 0, 0;", LONG, "T T = T T T T"),

    ("<and,or,xor>.T", "pred b16 b32 b64", "T = T T"),
    ("<not,mov>.T", "pred b16 b32 b64", "T = T"),
    ("cnot.T", BITS, "T = T"),
    ("lop3.T d, a, b, c, <0,0x1a,0x80,0x96,0xca,0xe8,0xfe>;", "b32", "T = T T T"),
    ("lop3.<and,or>.T d|x, a, b, c, 0x40, e;", "b32", "T pred = T T T pred"),
    ("<shl,shr>.T", BITS, "T = T count"),
    ("shr.T", INTEGER, "T = T count"),
    ("shf.<l,r>.<clamp,wrap>.T", "b32", "T = T T count"),
    ("<popc,clz>.T", "b32 b64", "u32 = T"),
    ("brev.T", "b32 b64", "T = T"),
    ("bfind<,.shiftamt>.T", LONG, "u32 = T"),
    // PTX defines these only for a base below 32, and for a start and a length below 256.
    ("and.T b, b, 31; rem.s32 c, c, 35; fns.T d, a, b, c;", "b32", "T = T T T"),
    ("and.b32 b, b, 255; and.b32 c, c, 255; bfe.T d, a, b, c;", LONG, "T = T count count"),
    ("and.b32 c, c, 255; and.b32 e, e, 255; bfi.T d, a, b, c, e;", "b32 b64", "T = T T count count"),
    ("szext.<clamp,wrap>.T", "u32 s32", "T = T count"),
    ("bmsk.<clamp,wrap>.T", "b32", "T = count count"),
    ("prmt.T<,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16>", "b32", "T = T T T"),
    ("mov.T d, {a, b};", "b32", "T = b16 b16"),
    ("mov.T d, {a, b, c, e};", "b64", "T = b16 b16 b16 b16"),
    ("mov.T {d, x}, a;", "b64", "b32 b32 = T"),
    ("mov.T {_, d, _, x}, a;", "b64", "b16 b16 = T"),
    (".reg .T w; mov.T w, {a, b}; mov.T {x, d}, w;", "b128", "b64 b64 = b64 b64"),

    ("setp.<eq,ne>.T", BITS, "pred = T T"),
    ("setp.ORDER.T", INTEGER, "pred = T T"),
    ("setp.<lo,ls,hi,hs>.T", "u16 u32 u64", "pred = T T"),
    ("setp.TEST.T", "f16 bf16 f32 f64", "pred = T T"),
    ("setp.TEST.ftz.T", "f16 f32", "pred = T T"),
    ("setp.TEST.T d|x, a, b;", "f16x2 bf16x2", "pred pred = T T"),
    ("setp.lt.<and,or,xor>.T d|x, a, b, <c,!c>;", "s32 f32 f16x2", "pred pred = T T pred"),
    ("set.ORDER.<u32,s32,f32>.T", "s16 u32 s64", "u32 = T T"),
    ("set.TEST.<u32,f32>.T", "f32 f64", "u32 = T T"),
    ("set.<eq,gtu>.ftz.<u32,f32>.T", "f32", "u32 = T T"),
    ("set.<eq,lt>.<f16,bf16>.T", "s32 u64 f32 f64", "u16 = T T"),
    ("set.TEST<,.ftz>.<f16,u16>.T", "f16", "u16 = T T"),
    ("set.<eq,ltu>.<u32,s32>.T", NARROW, "u32 = T T"),
    ("set.TEST.T.T", "f16x2 bf16x2", "u32 = T T"),
    ("set.le.<and,or,xor>.<u32,T>.T d, a, b, <c,!c>;", "f32 f16x2", "u32 = T T pred"),
    ("selp.T", "b16 s16 u32 s64 f32 f64", "T = T T pred"),
    ("slct.T.s32", "b16 u32 f64", "T = T T s32"),
    ("slct<,.ftz>.T.f32", "b16 u32 f64", "T = T T f32"),

    ("<add,sub,mul><,.rn,.rz,.rm,.rp><,.ftz><,.sat>.T", "f32", "T = T T"),
    ("<add,sub,mul><,.rn,.rz,.rm,.rp>.T", "f64", "T = T T"),
    ("<add,sub,mul><,.rn><,.ftz><,.sat>.T", HALVES, "T = T T"),
    ("<add,sub,mul><,.rn>.T", BRAINS, "T = T T"),
    ("<fma,mad>ROUND<,.ftz><,.sat>.T", "f32", "T = T T T"),
    ("<fma,mad>ROUND.T", "f64", "T = T T T"),
    ("fma.rn<,.ftz><,.sat,.relu>.T", HALVES, "T = T T T"),
    ("fma.rn<,.relu>.T", BRAINS, "T = T T T"),
    // What is left of a product after it has been rounded.
    ("mul.rn.T c, a, b; neg.T c, c; fmaROUND.T d, a, b, c;", "f32 f64", "T = T T T"),
    // Results that are normal only once they are rounded.
    ("mulROUND.ftz.T d, a, 0f3f7ffffe;", "f32", "T = T"),
    ("fmaROUND.ftz.T d, a, 0f3f7ffffe, b;", "f32", "T = T T"),
    (".reg .b16 h; mov.b16 h, 0x3bfe; mul.ftz.T d, a, h;", "f16", "T = T"),
    (".reg .T w; mul.rn.T w, a, <0d3810000000000000,0d380ffffff0000000,0d380fffffe0000000>; cvtROUND.ftz.f32.T d, w;", "f64", "f32 = T"),
    ("div<.rn,.rz,.rm,.rp,.approx,.full><,.ftz>.T", "f32", "T = T T"),
    ("divROUND.T", "f64", "T = T T"),
    ("<rcp,sqrt><.rn,.rz,.rm,.rp,.approx><,.ftz>.T", "f32", "T = T"),
    ("<rcp,sqrt>ROUND.T", "f64", "T = T"),
    ("<rcp.approx.ftz,rsqrt.approx.ftz,rsqrt.approx>.T", "f64", "T = T"),
    ("<rsqrt,sin,cos,lg2,ex2>.approx<,.ftz>.T", "f32", "T = T"),
    ("tanh.approx.T", "f16 f16x2 bf16 bf16x2 f32", "T = T"),
    ("ex2.approx.T", HALVES, "T = T"),
    ("ex2.approx.ftz.T", BRAINS, "T = T"),
    ("<abs,neg><,.ftz>.T", "f16 f16x2 f32", "T = T"),
    ("<abs,neg>.T", "bf16 bf16x2 f64", "T = T"),
    ("<min,max><,.ftz><,.NaN><,.xorsign.abs>.T", "f16 f16x2 f32", "T = T T"),
    ("<min,max><,.NaN><,.xorsign.abs>.T", BRAINS, "T = T T"),
    ("<min,max>.T", "f64", "T = T T"),
    ("copysign.T", "f32 f64", "T = T T"),
    ("testp.<finite,infinite,number,notanumber,normal,subnormal>.T", "f32 f64", "pred = T"),

    // Integers of up to 32 bits are in wider registers, to show how those are cut and extended.
    ("cvt.<u8,s8,u16,s16,u32,s32>.T", "u8 s8 u16 s16 u32 s32", "u32 = u32"),
    ("cvt.<u8,s8,u16,s16,u32,s32,u64,s64>.T", "u8 s8 u16 s16 u32 s32 u64 s64", "u64 = u64"),
    ("cvt.sat.<u8,s8,u16,s16,u32,s32>.T", "u64 s64", "u32 = T"),
    ("cvt.sat.<u8,s8,u16,s16>.T", "u32 s32", "u32 = T"),
    ("cvt.sat.<u8,s8>.T", "u16 s16", "u32 = T"),
    ("cvt.sat.<u32,u64>.T", "s8 s16 s32", "u64 = u32"),
    ("cvt.sat.<u64.s64,s64.u64,s32.u32,s16.u16,u16.s16,s8.u8,u8.s8>", "u64", "T = T"),
    ("cvtROUND.T.<u8,s8,u16,s16,u32,s32>", "f16 f32 f64", "T = u32"),
    ("cvtROUND.T.<u16,s16>", "bf16", "T = u16"),
    ("cvtROUND.T.<u32,s32>", "bf16", "T = u32"),
    ("cvtROUND.T.<u64,s64>", "f16 bf16 f32 f64", "T = u64"),
    ("cvt.rn.sat.T.s32", "f16 f32 f64", "T = s32"),
    ("cvtWHOLE.<u8,s8,u16,s16,u32,s32>.T", "f16 f32 f64", "u32 = T"),
    ("cvtWHOLE.<u16,s16>.T", "bf16", "u16 = T"),
    ("cvtWHOLE.<u32,s32>.T", "bf16", "u32 = T"),
    ("cvtWHOLE.<u64,s64>.T", "f16 bf16 f32 f64", "u64 = T"),
    ("cvtWHOLE.ftz<,.sat>.<u32,s32>.T", "f32", "u32 = T"),
    ("cvtWHOLE.ftz.<u64,s64>.T", "f32", "u64 = T"),
    ("cvt<,.rni,.rzi,.rmi,.rpi><,.sat>.T.T", "f16 f32 f64", "T = T"),
    ("cvt<,.rni,.rzi,.rmi,.rpi>.ftz<,.sat>.T.T", "f32", "T = T"),
    ("cvtWHOLE.T.T", "bf16", "T = T"),
    ("cvt<,.ftz><,.sat>.f32.T", "f16", "f32 = T"),
    ("cvt<,.ftz>.f32.T", "bf16", "f32 = T"),
    ("cvt.f64.T", "f16 bf16 f32", "f64 = T"),
    ("cvt<.ftz,.sat>.f64.T", "f32", "f64 = T"),
    ("cvtROUND<,.ftz><,.sat>.T.f64", "f32", "T = f64"),
    ("cvtROUND.T.f64", "f16 bf16", "T = f64"),
    ("cvtROUND<,.ftz>.T.f32", "f16 bf16", "T = f32"),
    ("cvtROUND.sat.T.f32", "f16", "T = f32"),
    ("cvtROUND.bf16.T", "f16", "bf16 = T"),
    ("cvtROUND.f16.T", "bf16", "f16 = T"),
    ("cvt<.rn,.rz><.relu,.satfinite,.relu.satfinite>.T.f32", "f16 bf16", "T = f32"),
    ("cvt<.rn,.rz><,.relu><,.satfinite>.T.f32", "f16x2 bf16x2", "T = f32 f32"),
    ("cvt<.rna,.rna.satfinite,.rn,.rz,.rn.relu,.rz.relu>.T.f32", "tf32", "f32 = f32"),
    ("cvt.rn.satfinite<,.relu>.T.f32", "e4m3x2 e5m2x2", "u16 = f32 f32"),
    ("cvt.rn.satfinite<,.relu>.T.f16x2", "e4m3x2 e5m2x2", "u16 = f16x2"),
    ("cvt.rn<,.relu>.f16x2.T", "e4m3x2 e5m2x2", "f16x2 = u16"),
    ("cvt.pack.sat.<u16,s16>.T", "s32", "u32 = T T"),
    ("cvt.pack.sat.<u2,s2,u4,s4,u8,s8>.T.b32", "s32", "u32 = T T u32"),

    ("shfl.sync.<up,down,bfly,idx>.T d|x, a, b, <c,0,31,0x1800,0x181f>, -1;", "b32", "T pred = T T T"),
    ("vote.sync.<all,any,uni>.T d, <a,!a>, <-1,%tile>;", "pred", "T = T"),
    ("vote.sync.ballot.T d, <a,!a>, <-1,%tile>;", "b32", "T = pred"),
    ("match.any.sync.T d, a, <-1,%tile>;", "b32 b64", "u32 = T"),
    ("match.all.sync.T d|x, a, <-1,%tile>;", "b32 b64", "u32 pred = T"),
    ("redux.sync.<add,min,max>.T d, a, <-1,%tile>;", "u32 s32", "T = T"),
    ("redux.sync.<and,or,xor>.T d, a, <-1,%tile>;", "b32", "T = T"),
    ("elect.sync d|x, <-1,%tile>;", "u32", "T pred = T"),
    ("mov.T d, <%laneid,%lanemask_eq,%lanemask_lt,%lanemask_le,%lanemask_gt,%lanemask_ge>;", "u32", "T = T"),
];

/// Each atomic operation, its types, and its operands. The memory starts as `a` and ends as `x`.
const ATOMICS: [(&str, &str, &str); 7] = [
    ("<and,or,xor,exch>", "b32 b64", "b"),
    ("cas", BITS, "b, c"),
    ("add", "u32 s32 u64 f32 f64", "b"),
    ("add.noftz", NARROW, "b"),
    ("<min,max>", LONG, "b"),
    ("<inc,dec>", "u32", "b"),
    ("<relaxed.cta,acquire.gpu,release.sys,acq_rel.cluster>.add", "u32", "b"),
];

/// Those that are wider than a register, on 16 bytes that start as `a` and `b`.
#[rustfmt::skip]
const WIDE_ATOMICS: [(&str, &str); 6] = [
    (".reg .b128 v, w; mov.b128 w, {c, e}; atom.exch.b128 v, [%cell], w;", "b64"),
    (".reg .b128 v, w; mov.b128 v, {<a,b>, <a,b>}; mov.b128 w, {c, e}; atom.cas.b128 v, [%cell], v, w;", "b64"),
    ("mov.b64 {r, s}, c; red.global.add.v2.f32 [%cell], {r, s};", "f32x2"),
    (".reg .b32 v0, v1, v2, v3; mov.b64 {r, s}, c; atom.add.v4.f32 {v0, v1, v2, v3}, [%cell], {r, s, s, r};", "f32x2"),
    ("mov.b64 {r, s}, c; atom.global.<add,min,max>.noftz.v2.<f16x2,bf16x2> {r, s}, [%cell], {r, s};", "f16x4"),
    (".reg .b16 t, u, v, w; mov.b64 {t, u, v, w}, c; red.<add,min,max>.noftz.v8.f16 [%cell], {t, u, v, w, w, v, u, t};", "f16x4"),
];

pub struct Form {
    pub code: String,
    pub results: Vec<String>,
    pub sources: Vec<String>,
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else { return vec![pattern.into()] };
    let (choices, after) = rest.split_once('>').unwrap();
    let endings = expand(after);
    let with = |choice| endings.iter().map(move |ending| format!("{before}{choice}{ending}"));
    choices.split(',').flat_map(with).collect()
}

pub fn bits(ty: &str) -> u32 {
    match ty {
        "pred" => 1,
        "f32x2" | "f16x4" => 64,
        _ if ty.ends_with("64") => 64,
        _ if ty.ends_with("16") => 16,
        _ => 32,
    }
}

pub fn all() -> Vec<Form> {
    let mut forms = Vec::new();
    let mut add = |pattern: &str, ty: &str, operands: &str| {
        let pattern =
            LISTS.iter().fold(pattern.to_owned(), |all, (name, list)| all.replace(name, list));
        let operands = operands.replace('T', ty);
        let (results, sources) = operands.split_once(" = ").unwrap();
        let list = |types: &str| types.split(' ').map(String::from).collect::<Vec<_>>();
        for mut code in expand(&pattern.replace('T', ty)) {
            let (results, sources) = (list(results), list(sources));
            if !code.contains(' ') {
                code = format!("{code} d, {};", ["a", "b", "c", "e"][..sources.len()].join(", "));
            }
            forms.push(Form { code, results, sources });
        }
    };
    for (pattern, types, operands) in ROWS {
        types.split(' ').for_each(|ty| add(pattern, ty, operands));
    }
    for (operation, types, operands) in ATOMICS {
        for ty in types.split(' ') {
            for (space, address) in [("global", "[%cell]"), ("shared", "[%near]")] {
                let access = format!("volatile.{space}.b{}", bits(ty));
                let atomic = format!("atom.{space}.{operation}.T d, {address}, {operands};");
                let code = format!("st.{access} {address}, a; {atomic} ld.{access} x, {address};");
                add(&code, ty, "T T = T T T");
                if !operation.contains("acquire") && !operation.contains("cas") {
                    let code = code.replace("atom", "red").replace(" d,", "").replace(" x,", " d,");
                    add(&code.replace(",exch", ""), ty, "T = T T");
                }
            }
        }
    }
    for (atomic, ty) in WIDE_ATOMICS {
        let code =
            format!("st.v2.b64 [%cell], {{a, b}}; {atomic} ld.volatile.v2.b64 {{d, x}}, [%cell];");
        add(&code, ty, "T T = T T T T");
    }
    forms
}
