//! Tests of the verifier, the text form and the whole pipeline. What kernels compute is tested from outside.

use understudy_ptx::image::Source;

use crate::lower::Program;
use crate::*;

/// The prepared kernel with this body. `%p` is its pointer, `%n` its number, and `%t` and `%y` the thread's x and y.
pub fn prepared(body: &str) -> Kernel {
    let text = format!(
        ".version 8.4\n.target sm_90\n.address_size 64\n.entry k(.param .u64 p, .param .u32 n) {{
         .reg .b32 %t, %y, %n, %a, %b; .reg .b64 %p, %q; .reg .pred %c; .shared .b32 s[64];
         ld.param.u64 %p, [p]; ld.param.u32 %n, [n]; mov.u32 %t, %tid.x; mov.u32 %y, %tid.y;
         {body}
         done: ret; }}"
    );
    let mut kernel = Program::link(vec![Source { text, allows_contraction: true }]).unwrap().lower(0).unwrap();
    prepare(&mut kernel, &PipelineOptions::new(Some(Target::Avx2))).unwrap();
    kernel
}

#[test]
fn the_text_form_shows_blocks_values_and_constants() {
    let kernel = prepared("setp.ge.u32 %c, %t, 7; @%c bra done; st.global.u32 [%p+4], %t;");
    let text = kernel.entry().to_string();
    let expected = [
        "function \"k\" frame 0 {",
        "block0:",
        "    v0: b64 = parameter.0",
        "    v1: b32 = thread_index.x",
        "    v3: b1 = compare.ge_u v1, 7",
        "    branch v3, block2, block1",
        "block1:",
        "    v5: b64 = add v0, 4",
        "    store.global v5, v1",
        "    jump block2",
        "block2:",
        "    exit",
        "}",
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_verifier_refuses_wrong_types_and_undominated_uses() {
    let complaint = |build: fn(&mut Builder)| {
        let mut kernel = Kernel::new("k");
        let mut builder = Builder::new(kernel.entry_mut(), Function::ENTRY);
        build(&mut builder);
        builder.terminate(Terminator::Exit);
        verify(&kernel).unwrap_err().problem
    };
    let mixed = complaint(|builder| {
        let narrow = builder.special(Special::Lane);
        let wide = builder.special(Special::SharedBase);
        builder.add(narrow, wide);
    });
    assert!(mixed.contains("wrong types"), "{mixed}");
    let skipped = complaint(|builder| {
        let side = builder.new_block();
        let join = builder.new_block();
        let condition = builder.constant(Type::B1, 1);
        builder.branch(condition, side, join);
        builder.block = side;
        let lane = builder.special(Special::Lane);
        builder.jump(join);
        builder.block = join;
        builder.not(lane);
    });
    assert!(skipped.contains("not defined there"), "{skipped}");
}

#[test]
fn a_request_survives_serialisation_and_ignores_line_numbers() {
    let bytes = |body| Request { target: Target::Avx2, shape: None, kernel: prepared(body) }.to_bytes();
    let request = bytes("st.global.u32 [%p], %t;");
    assert_eq!(Request::from_bytes(&request).unwrap().to_bytes(), request);
    assert_eq!(bytes("\n\nst.global.u32 [%p], %t;"), request);
    assert_ne!(bytes("st.global.u32 [%p], %y;"), request);
}

#[test]
fn a_branch_round_a_little_arithmetic_is_if_converted() {
    let body = "setp.ge.u32 %c, %t, %n; @%c bra on; mul.lo.u32 %t, %t, 3; on: st.global.u32 [%p], %t;";
    assert_eq!(prepared(body).entry().blocks.len(), 1);
    assert_eq!(prepared(&body.replace("mul.lo.u32 %t, %t, 3", "ld.global.u32 %t, [%p]")).entry().blocks.len(), 3);
}

/// How many barriers are added to a kernel that starts with a store to shared memory and a barrier.
fn added_barriers(rest: &str) -> usize {
    let kernel = prepared(&format!(
        "shl.b32 %a, %t, 2; mov.u32 %b, s; add.u32 %a, %a, %b; again: st.shared.u32 [%a], %t; bar.sync 0; {rest}"
    ));
    let barriers = kernel.entry().all_instructions().filter(|inst| matches!(inst.op, Op::Barrier(_))).count();
    barriers - rest.matches("bar.sync").count() - 1
}

#[test]
fn a_barrier_is_inserted_only_before_overwriting_what_all_warps_read() {
    let read = "ld.shared.u32 %b, [s]; st.global.u32 [%p], %b;";
    let write = "st.shared.u32 [%a], %n;";
    let loop_back = "sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    for (rest, added) in [
        (format!("{read} {write}"), 1),
        (format!("{read} {loop_back}"), 1),
        (read.to_owned(), 0),
        (format!("{write} {read}"), 0),
        (format!("ld.shared.u32 %n, [%a]; {write}"), 0),
        (format!("setp.ne.u32 %c, %t, 0; @%c bra rest; {read} rest: {write}"), 0),
        // Where warps may be at different barriers, nothing shows that a further one is harmless.
        (format!("{read} {write} setp.lt.u32 %c, %t, 32; @%c bra done; bar.sync 1, 64;"), 0),
    ] {
        assert_eq!(added_barriers(&rest), added, "{rest}");
    }
}
