//! Tests of the plans that small kernels get.

use super::{Bailout, ExecutionMode, Uniformity, VectorisedPlan};
use crate::abi::SuspendPoint;
use crate::tests::prepared;
use crate::{BlockShape, Op};

fn plan(body: &str, block: [u32; 3]) -> Result<VectorisedPlan, Bailout> {
    VectorisedPlan::new(prepared(body).entry(), BlockShape::Exact(block))
}

fn mode(body: &str) -> ExecutionMode {
    plan(body, [128, 1, 1]).unwrap().mode
}

/// The kernel's suspend points, apart from barriers.
fn other_suspend_points(body: &str) -> Vec<SuspendPoint> {
    let regions = plan(body, [128, 1, 1]).unwrap().regions;
    let all = regions.iter().filter_map(|region| region.suspend_point);
    all.filter(|point| !matches!(point, SuspendPoint::Barrier(_))).collect()
}

const WARP_LOOPS: ExecutionMode = ExecutionMode::WarpLoops { exits_early: false };
const EXITS_EARLY: ExecutionMode = ExecutionMode::WarpLoops { exits_early: true };

struct StoreUniformity {
    address: Uniformity,
    value: Uniformity,
}

/// The uniformity of the kernel's first store.
fn first_store(body: &str, block: [u32; 3]) -> StoreUniformity {
    let plan = plan(body, block).unwrap();
    let mut stores = plan.regions.iter().flat_map(|region| {
        let stores = region.function.all_instructions().filter(|inst| matches!(inst.op, Op::Store(_)));
        stores.map(|store| StoreUniformity {
            address: region.uniformity[store.args[0]],
            value: region.uniformity[store.args[1]],
        })
    });
    stores.next().unwrap()
}

#[test]
fn threads_that_only_exit_do_not_make_a_barrier_divergent() {
    assert_eq!(mode("setp.ge.u32 %c, %t, %n; @%c bra done; bar.sync 0; st.global.u32 [%p], %t;"), EXITS_EARLY);
    let divergent = "setp.ge.u32 %c, %t, %n; @%c bra on; bar.sync 0; on: bar.sync 0; st.global.u32 [%p], %t;";
    assert_eq!(mode(divergent), ExecutionMode::Coroutines);
    assert_eq!(mode(&divergent.replace("%t, %n", "5, %n")), WARP_LOOPS);
}

#[test]
fn a_branch_on_a_warp_boundary_does_not_make_warp_collectives_divergent() {
    let body = "setp.ge.u32 %c, %t, 32; @%c bra on; bar.warp.sync -1; on: bar.warp.sync -1;";
    assert_eq!(mode(body), WARP_LOOPS);
    assert!(matches!(
        *other_suspend_points(&body.replace("%t, 32", "%t, 16")),
        [SuspendPoint::Collective(_), SuspendPoint::Collective(_)]
    ));
}

#[test]
fn a_loop_polls_only_if_its_end_depends_on_what_others_write() {
    let spin = "again: ld.volatile.global.u32 %a, [%p]; setp.eq.u32 %c, %a, 0; @%c bra again;";
    assert_eq!(other_suspend_points(spin), [SuspendPoint::Poll]);
    let queue = "again: atom.global.add.u32 %a, [%p], 1; setp.ge.u32 %c, %a, %n; @%c bra done; mov.u32 %b, %t;
        setp.ge.u32 %c, %b, %n; @%c bra again;
        work: st.global.u32 [%p+4], %b; add.u32 %b, %b, 32; setp.lt.u32 %c, %b, %n; @%c bra work; bra again;";
    assert_eq!(other_suspend_points(queue), [SuspendPoint::Poll]);
    assert_eq!(other_suspend_points(&spin.replace(".volatile", "")), []);
    assert_eq!(other_suspend_points(&spin.replace("ld.volatile", "membar.gl; ld")), [SuspendPoint::Poll]);
    let through_shared =
        "again: setp.ne.u32 %c, %t, 0; @%c bra wait; atom.global.add.u32 %a, [%p], 0; st.shared.u32 [s], %a;
        wait: bar.sync 0; ld.shared.u32 %b, [s]; bar.sync 0; setp.eq.u32 %c, %b, 0; @%c bra again;";
    assert_eq!(other_suspend_points(through_shared), [SuspendPoint::Poll]);
    let counted =
        "again: atom.global.add.u32 %a, [%p], 1; setp.gt.u32 %c, %a, 9; @%c bra next; st.global.u32 [%p+4], %a;
        next: sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    assert_eq!(other_suspend_points(counted), []);
}

#[test]
fn an_address_stays_affine_through_a_loop_and_a_barrier() {
    let body = "mad.lo.s32 %a, %y, %n, %t; mul.wide.s32 %q, %a, 4; add.s64 %q, %p, %q;
        again: bar.sync 0; st.global.u32 [%q], %n; add.s64 %q, %q, 64; sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    let StoreUniformity { address, value: counter } = first_store(body, [16, 16, 1]);
    assert_eq!(address.affine().unwrap().strides, [Some(4), Some(8), Some(16), Some(32), None]);
    assert!(address.affine().unwrap().may_wrap && counter.is_block_uniform());
}

#[test]
fn a_counter_is_uniform_inside_a_divergent_loop_and_not_after_it() {
    let repeat = |inside: &str, after: &str| {
        let body =
            format!("mov.u32 %a, 0; again: {inside} add.u32 %a, %a, 1; setp.lt.u32 %c, %a, %t; @%c bra again; {after}");
        first_store(&body, [128, 1, 1]).value
    };
    assert!(repeat("st.global.u32 [%p], %a;", "").is_uniform());
    assert_eq!(repeat("", "st.global.u32 [%p], %a;"), Uniformity::Varying);
}

#[test]
fn warps_may_read_different_values_from_one_place() {
    let spills_a_load = "ld.global.u32 %a, [%p+4]; bar.sync 0; st.global.u32 [%p+8], %a;";
    assert!(first_store(spills_a_load, [128, 1, 1]).value.is_block_uniform());
    let locked = format!("atom.global.cas.b32 %b, [%p], 0, 1; setp.ne.u32 %c, %b, 0; @%c bra done; {spills_a_load}");
    assert!(!first_store(&locked, [128, 1, 1]).value.is_block_uniform());

    let flag = "ld.global.u32 %a, [%p]; setp.ne.u32 %c, %a, 0; @%c bra done; bar.sync 0; st.global.u32 [%p+8], %t;";
    assert_eq!(mode(flag), EXITS_EARLY);
    assert_eq!(mode(&flag.replace("%a, 0", "%n, 0")), WARP_LOOPS);
}

#[test]
fn a_compare_and_swap_loop_polls_only_if_it_expects_a_value_of_its_own() {
    let update = "ld.global.u32 %a, [%p]; again: mov.u32 %b, %a; mul.lo.u32 %a, %b, 3;
        atom.global.cas.b32 %a, [%p], %b, %a; setp.ne.u32 %c, %a, %b; @%c bra again;";
    assert_eq!(mode(update), WARP_LOOPS);
    assert_eq!(mode(&update.replace("mov.u32 %b, %a", "ld.volatile.global.u32 %b, [%p]")), WARP_LOOPS);
    assert_eq!(
        other_suspend_points(&update.replace("mov.u32 %b, %a", "ld.volatile.global.u32 %b, [%p+4]")),
        [SuspendPoint::Poll]
    );
    assert_eq!(other_suspend_points(&update.replace("mov.u32 %b, %a", "mov.u32 %b, 0")), [SuspendPoint::Poll]);
    assert_eq!(other_suspend_points(&update.replace("setp.ne", "setp.eq")), [SuspendPoint::Poll]);
}

#[test]
fn a_warp_that_polls_as_one_keeps_its_values_uniform() {
    let body = "again: ld.volatile.global.u32 %a, [%p]; setp.eq.u32 %c, %a, 0; @%c bra again;
        bar.sync 0; st.global.u32 [%p+4], %a;";
    assert!(first_store(body, [128, 1, 1]).value.is_uniform());
    let some_lanes = format!("setp.ge.u32 %c, %t, %n; mov.u32 %a, 1; @%c bra on; {}", body.replace("bar.", "on: bar."));
    assert_eq!(first_store(&some_lanes, [128, 1, 1]).value, Uniformity::Varying);
}

#[test]
fn the_scheduler_checks_a_barrier_whose_number_is_computed() {
    assert_eq!(mode("shr.u32 %a, %t, 5; bar.sync %a;"), ExecutionMode::Coroutines);
}

#[test]
fn a_barrier_that_counts_gives_the_whole_block_one_result() {
    let body = "again: add.u32 %t, %t, 1; setp.lt.u32 %c, %t, %n; bar.red.or.pred %c, 0, %c; @%c bra again;";
    assert_eq!(mode(body), WARP_LOOPS);
}

#[test]
fn only_a_loop_over_each_threads_own_range_is_scalarised() {
    let body = "mul.wide.u32 %q, %t, 4; add.u64 %q, %p, %q; ld.global.u32 %a, [%q]; ld.global.u32 %n, [%q+4];
        again: mul.wide.u32 %q, %a, 4; add.u64 %q, %p, %q; ld.global.u32 %b, [%q]; mul.wide.u32 %q, %b, 4;
        add.u64 %q, %p, %q; ld.global.u32 %b, [%q]; add.u32 %y, %y, %b;
        add.u32 %a, %a, 1; setp.lt.u32 %c, %a, %n; @%c bra again; st.global.u32 [%p], %y;";
    let scalarised_loops = |body: &str| plan(body, [128, 1, 1]).unwrap().regions[0].scalarised_loops.len();
    assert_eq!(scalarised_loops(body), 1);
    assert_eq!(scalarised_loops(&body.replace("%a, %a, 1", "%a, %a, 32")), 0);
    assert_eq!(scalarised_loops(&body.replace("ld.global.u32 %a, [%q]", "min.u32 %a, %t, %n")), 0);
}

#[test]
fn a_lock_taken_by_a_128_bit_atomic_lets_warps_read_different_values() {
    let body = "{ .reg .b128 %wide; mov.b128 %wide, {%p, %p}; atom.global.exch.b128 %wide, [%p], %wide;
        mov.b128 {%q, _}, %wide; } setp.ne.u64 %c, %q, 0; @%c bra done;
        ld.global.u32 %a, [%p+16]; bar.sync 0; st.global.u32 [%p+20], %a;";
    assert!(!first_store(body, [128, 1, 1]).value.is_block_uniform());
}
