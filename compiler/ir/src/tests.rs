//! Tests of the verifier, the text form, and the forms that kernels get. What kernels compute is tested from outside.

use understudy_ptx::image::Source;

use crate::lower::Program;
use crate::simt::vectorised::{Bailout, Class, ExecutionMode, SuspendPoint, VectorisedPlan};
use crate::*;

/// The prepared kernel with this body. `%p` is its pointer, `%n` its number, and `%t` and `%y` the thread's x and y.
fn prepared(body: &str) -> Kernel {
    let text = format!(
        ".version 7.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p, .param .u32 n) {{
         .reg .b32 %t, %y, %n, %a, %b; .reg .b64 %p, %q; .reg .pred %c; .shared .b32 s[64];
         ld.param.u64 %p, [p]; ld.param.u32 %n, [n]; mov.u32 %t, %tid.x; mov.u32 %y, %tid.y;
         {body}
         done: ret; }}"
    );
    let mut kernel = Program::link(vec![Source { text, fuse: true }]).unwrap().lower(0).unwrap();
    prepare(&mut kernel, &PipelineOptions::new(Some(Target::Avx2))).unwrap();
    kernel
}

fn plan(body: &str, block: [u32; 3]) -> Result<VectorisedPlan, Bailout> {
    VectorisedPlan::new(prepared(body).entry(), BlockShape::Exact(block))
}

fn mode(body: &str) -> ExecutionMode {
    plan(body, [128, 1, 1]).unwrap().mode
}

/// What the kernel waits for, apart from barriers.
fn pauses(body: &str) -> Vec<SuspendPoint> {
    let regions = plan(body, [128, 1, 1]).unwrap().regions;
    regions.iter().filter_map(|region| region.wait).filter(|wait| !matches!(wait, SuspendPoint::Barrier(_))).collect()
}

const IN_STEP: ExecutionMode = ExecutionMode::WarpLoops { exits_early: false };
const EXITS_EARLY: ExecutionMode = ExecutionMode::WarpLoops { exits_early: true };

/// The classes of the address and of the value of the kernel's one store.
fn stored(body: &str, block: [u32; 3]) -> [Class; 2] {
    let plan = plan(body, block).unwrap();
    let mut stores = plan.regions.iter().flat_map(|region| {
        let stores = region.function.all_instructions().filter(|inst| matches!(inst.op, Op::Store(_)));
        stores.map(|store| [0, 1].map(|arg| region.classes[store.args[arg]]))
    });
    stores.next().unwrap()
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
        let (narrow, wide) = (builder.special(Special::Lane), builder.special(Special::SharedBase));
        builder.add(narrow, wide);
    });
    assert!(mixed.contains("wrong types"), "{mixed}");
    let skipped = complaint(|builder| {
        let (side, join, condition) = (builder.new_block(), builder.new_block(), builder.constant(Type::B1, 1));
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
fn a_request_survives_the_trip_and_ignores_line_numbers() {
    let bytes = |body| Request { target: Target::Avx2, shape: None, kernel: prepared(body) }.to_bytes();
    let request = bytes("st.global.u32 [%p], %t;");
    assert_eq!(Request::from_bytes(&request).unwrap().to_bytes(), request);
    assert_eq!(bytes("\n\nst.global.u32 [%p], %t;"), request);
    assert_ne!(bytes("st.global.u32 [%p], %y;"), request);
}

#[test]
fn threads_that_only_exit_do_not_make_a_barrier_divergent() {
    assert_eq!(mode("setp.ge.u32 %c, %t, %n; @%c bra done; bar.sync 0; st.global.u32 [%p], %t;"), EXITS_EARLY);
    let divergent = "setp.ge.u32 %c, %t, %n; @%c bra on; bar.sync 0; on: bar.sync 0; st.global.u32 [%p], %t;";
    assert_eq!(mode(divergent), ExecutionMode::Coroutines);
    assert_eq!(mode(&divergent.replace("%t, %n", "5, %n")), IN_STEP);
}

#[test]
fn a_branch_on_a_warp_boundary_does_not_split_warp_operations() {
    let body = "setp.ge.u32 %c, %t, 32; @%c bra on; bar.warp.sync -1; on: bar.warp.sync -1;";
    assert_eq!(mode(body), IN_STEP);
    assert!(matches!(
        *pauses(&body.replace("%t, 32", "%t, 16")),
        [SuspendPoint::Collective(_), SuspendPoint::Collective(_)]
    ));
}

#[test]
fn a_loop_polls_only_if_its_end_depends_on_what_others_write() {
    let spin = "again: ld.volatile.global.u32 %a, [%p]; setp.eq.u32 %c, %a, 0; @%c bra again;";
    assert_eq!(pauses(spin), [SuspendPoint::Poll]);
    let queue = "again: atom.global.add.u32 %a, [%p], 1; setp.ge.u32 %c, %a, %n; @%c bra done; mov.u32 %b, %t;
        setp.ge.u32 %c, %b, %n; @%c bra again;
        work: st.global.u32 [%p+4], %b; add.u32 %b, %b, 32; setp.lt.u32 %c, %b, %n; @%c bra work; bra again;";
    assert_eq!(pauses(queue), [SuspendPoint::Poll]);
    assert_eq!(pauses(&spin.replace(".volatile", "")), []);
    assert_eq!(pauses(&spin.replace("ld.volatile", "membar.gl; ld")), [SuspendPoint::Poll]);
    let through_shared =
        "again: setp.ne.u32 %c, %t, 0; @%c bra wait; atom.global.add.u32 %a, [%p], 0; st.shared.u32 [s], %a;
        wait: bar.sync 0; ld.shared.u32 %b, [s]; bar.sync 0; setp.eq.u32 %c, %b, 0; @%c bra again;";
    assert_eq!(pauses(through_shared), [SuspendPoint::Poll]);
    let counted =
        "again: atom.global.add.u32 %a, [%p], 1; setp.gt.u32 %c, %a, 9; @%c bra next; st.global.u32 [%p+4], %a;
        next: sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    assert_eq!(pauses(counted), []);
}

#[test]
fn an_address_stays_affine_through_a_loop_and_a_barrier() {
    let body = "mad.lo.s32 %a, %y, %n, %t; mul.wide.s32 %q, %a, 4; add.s64 %q, %p, %q;
        again: bar.sync 0; st.global.u32 [%q], %n; add.s64 %q, %q, 64; sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    let [address, counter] = stored(body, [16, 16, 1]);
    assert_eq!(address.affine().unwrap().strides, [Some(4), Some(8), Some(16), Some(32), None]);
    assert!(address.affine().unwrap().may_wrap && counter.is_block_uniform());
}

#[test]
fn a_counter_is_uniform_inside_a_divergent_loop_and_not_after_it() {
    let repeat = |inside: &str, after: &str| {
        let body =
            format!("mov.u32 %a, 0; again: {inside} add.u32 %a, %a, 1; setp.lt.u32 %c, %a, %t; @%c bra again; {after}");
        stored(&body, [128, 1, 1])[1]
    };
    assert!(repeat("st.global.u32 [%p], %a;", "").is_uniform());
    assert_eq!(repeat("", "st.global.u32 [%p], %a;"), Class::Varying);
}

#[test]
fn warps_may_read_different_values_from_one_place() {
    let carried = "ld.global.u32 %a, [%p+4]; bar.sync 0; st.global.u32 [%p+8], %a;";
    assert!(stored(carried, [128, 1, 1])[1].is_block_uniform());
    let locked = format!("atom.global.cas.b32 %b, [%p], 0, 1; setp.ne.u32 %c, %b, 0; @%c bra done; {carried}");
    assert!(!stored(&locked, [128, 1, 1])[1].is_block_uniform());

    let flag = "ld.global.u32 %a, [%p]; setp.ne.u32 %c, %a, 0; @%c bra done; bar.sync 0; st.global.u32 [%p+8], %t;";
    assert_eq!(mode(flag), EXITS_EARLY);
    assert_eq!(mode(&flag.replace("%a, 0", "%n, 0")), IN_STEP);
}

#[test]
fn a_compare_and_swap_loop_waits_only_if_it_expects_a_value_of_its_own() {
    let update = "ld.global.u32 %a, [%p]; again: mov.u32 %b, %a; mul.lo.u32 %a, %b, 3;
        atom.global.cas.b32 %a, [%p], %b, %a; setp.ne.u32 %c, %a, %b; @%c bra again;";
    assert_eq!(mode(update), IN_STEP);
    assert_eq!(mode(&update.replace("mov.u32 %b, %a", "ld.volatile.global.u32 %b, [%p]")), IN_STEP);
    assert_eq!(pauses(&update.replace("mov.u32 %b, %a", "ld.volatile.global.u32 %b, [%p+4]")), [SuspendPoint::Poll]);
    assert_eq!(pauses(&update.replace("mov.u32 %b, %a", "mov.u32 %b, 0")), [SuspendPoint::Poll]);
    assert_eq!(pauses(&update.replace("setp.ne", "setp.eq")), [SuspendPoint::Poll]);
}

#[test]
fn a_warp_that_polls_as_one_keeps_its_values_uniform() {
    let body = "again: ld.volatile.global.u32 %a, [%p]; setp.eq.u32 %c, %a, 0; @%c bra again;
        bar.sync 0; st.global.u32 [%p+4], %a;";
    assert!(stored(body, [128, 1, 1])[1].is_uniform());
    let some_lanes = format!("setp.ge.u32 %c, %t, %n; mov.u32 %a, 1; @%c bra on; {}", body.replace("bar.", "on: bar."));
    assert_eq!(stored(&some_lanes, [128, 1, 1])[1], Class::Varying);
}

#[test]
fn the_scheduler_checks_a_barrier_whose_number_is_computed() {
    assert_eq!(mode("shr.u32 %a, %t, 5; bar.sync %a;"), ExecutionMode::Coroutines);
}

#[test]
fn a_barrier_that_counts_gives_the_whole_block_one_answer() {
    let body = "again: add.u32 %t, %t, 1; setp.lt.u32 %c, %t, %n; bar.red.or.pred %c, 0, %c; @%c bra again;";
    assert_eq!(mode(body), IN_STEP);
}

#[test]
fn only_a_loop_over_each_threads_own_range_runs_lane_by_lane() {
    let body = "mul.wide.u32 %q, %t, 4; add.u64 %q, %p, %q; ld.global.u32 %a, [%q]; ld.global.u32 %n, [%q+4];
        again: mul.wide.u32 %q, %a, 4; add.u64 %q, %p, %q; ld.global.u32 %b, [%q]; mul.wide.u32 %q, %b, 4;
        add.u64 %q, %p, %q; ld.global.u32 %b, [%q]; add.u32 %y, %y, %b;
        add.u32 %a, %a, 1; setp.lt.u32 %c, %a, %n; @%c bra again; st.global.u32 [%p], %y;";
    let solo_loops = |body: &str| plan(body, [128, 1, 1]).unwrap().regions[0].solo.len();
    assert_eq!(solo_loops(body), 1);
    assert_eq!(solo_loops(&body.replace("%a, %a, 1", "%a, %a, 32")), 0);
    assert_eq!(solo_loops(&body.replace("ld.global.u32 %a, [%q]", "min.u32 %a, %t, %n")), 0);
}

#[test]
fn a_branch_round_a_little_arithmetic_becomes_a_selection() {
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
fn only_a_broadcast_that_may_be_overwritten_gets_a_barrier() {
    let (read, write) = ("ld.shared.u32 %b, [s]; st.global.u32 [%p], %b;", "st.shared.u32 [%a], %n;");
    let round = "sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    for (rest, added) in [
        (format!("{read} {write}"), 1),
        (format!("{read} {round}"), 1),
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
