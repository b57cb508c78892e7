//! Tests of the verifier, the text form, and the forms that kernels get. What kernels compute is tested from outside.

use understudy_ptx::image::Source;

use crate::form::fast::{Class, Obstacle, Plan};
use crate::lower::Program;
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
    prepare(&mut kernel).unwrap();
    kernel
}

fn plan(body: &str, block: [u32; 3]) -> Result<Plan, Obstacle> {
    Plan::new(prepared(body).entry(), Shape::Exact(block))
}

fn obstacle(body: &str) -> Option<Obstacle> {
    plan(body, [128, 1, 1]).err()
}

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
    let plan = plan("setp.ge.u32 %c, %t, %n; @%c bra done; bar.sync 0; st.global.u32 [%p], %t;", [128, 1, 1]).unwrap();
    assert!(plan.exits_early);
    let divergent = "setp.ge.u32 %c, %t, %n; @%c bra on; bar.sync 0; on: bar.sync 0; st.global.u32 [%p], %t;";
    assert_eq!(obstacle(divergent), Some(Obstacle::DivergentBarrier));
    assert_eq!(obstacle(&divergent.replace("%t, %n", "5, %n")), None);
}

#[test]
fn a_branch_on_a_warp_boundary_does_not_split_warp_operations() {
    let body = "setp.ge.u32 %c, %t, 32; @%c bra on; bar.warp.sync -1; on: bar.warp.sync -1;";
    assert_eq!(obstacle(body), None);
    assert_eq!(obstacle(&body.replace("%t, 32", "%t, 16")), Some(Obstacle::DivergentWarpOperation));
}

#[test]
fn a_loop_polls_only_if_its_end_depends_on_what_others_write() {
    let spin = "again: ld.volatile.global.u32 %a, [%p]; setp.eq.u32 %c, %a, 0; @%c bra again;";
    assert_eq!(obstacle(spin), Some(Obstacle::Polling));
    assert_eq!(obstacle(&spin.replace(".volatile", "")), None);
    assert_eq!(obstacle(&spin.replace("ld.volatile", "membar.gl; ld")), Some(Obstacle::Polling));
    let through_shared =
        "again: setp.ne.u32 %c, %t, 0; @%c bra wait; atom.global.add.u32 %a, [%p], 0; st.shared.u32 [s], %a;
        wait: bar.sync 0; ld.shared.u32 %b, [s]; bar.sync 0; setp.eq.u32 %c, %b, 0; @%c bra again;";
    assert_eq!(obstacle(through_shared), Some(Obstacle::Polling));
    let counted =
        "again: atom.global.add.u32 %a, [%p], 1; setp.gt.u32 %c, %a, 9; @%c bra next; st.global.u32 [%p+4], %a;
        next: sub.u32 %n, %n, 1; setp.ne.u32 %c, %n, 0; @%c bra again;";
    assert_eq!(obstacle(counted), None);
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
    assert!(plan(flag, [128, 1, 1]).unwrap().exits_early);
    assert!(!plan(&flag.replace("%a, 0", "%n, 0"), [128, 1, 1]).unwrap().exits_early);
}
