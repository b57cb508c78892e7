; What the builder's API cannot say: scopes of fences, and a kernel's calling convention. The emitter fills in the words
; in capitals, and then the kernel's body.

@shared = external addrspace(3) global [0 x i8], align 16

define amdgpu_kernel void @"SYMBOL"(ptr addrspace(4) noundef byref([PARAMETER_BYTES x i8]) align 16 %parameters) #0 {
  %local = alloca [LOCAL_BYTES x i8], align LOCAL_ALIGNMENT, addrspace(5)
  unreachable
}

define internal void @block_fence() #1 {
  fence syncscope("workgroup") seq_cst
  ret void
}

; LLVM would serve a later load from the scalar cache, which no fence empties, unless it believes that memory was written.
define internal void @system_fence() #1 {
  fence seq_cst
  call void asm sideeffect "", "~{memory}"()
  ret void
}

define internal void @block_barrier() #1 {
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  ret void
}

define internal void @wave_sync() #1 {
  fence syncscope("wavefront") release
  call void @llvm.amdgcn.wave.barrier()
  fence syncscope("wavefront") acquire
  ret void
}

attributes #0 = { convergent nounwind null_pointer_is_valid "uniform-work-group-size"="true"
                  "amdgpu-flat-work-group-size"="1,MOST_THREADS" "denormal-fp-math-f32"="ieee,ieee" }
attributes #1 = { alwaysinline convergent nounwind null_pointer_is_valid "denormal-fp-math-f32"="ieee,ieee" }

; ROCm 6 and 7 both load version 5.
!llvm.module.flags = !{!0}
!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}
