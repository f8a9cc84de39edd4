# The table of Ampere and Ada kernels. A dense or block line makes a kernel for each of the two generations.
# All fit the 99 KB of the smallest GPUs.
set(dense
  # m   n   k   warps along m, n and k, stages, format of a
  "8   32  256 1 1 4 4 e4m3"
  "16  32  256 1 1 4 4 e4m3"
  "32  32  256 1 1 4 4 e4m3"
  "32  64  256 1 1 4 4 e4m3"
  # Only tiles whose warps don't split k serve batch_invariant.
  "16  64  256 1 4 1 4 e4m3"
  "64  64  128 2 2 1 4 e4m3"
  "16  64  256 1 4 1 4 e5m2"
)
# The largest tiles differ by generation. Ada needs registers for the sums of each step too, so it has twice the warps.
set(dense_80
  "64  64  256 1 1 4 3 e4m3"
  "128 128 64  2 2 1 4 e4m3"
  "128 128 64  2 2 1 4 e5m2"
)
set(dense_89
  "64  64  256 2 1 4 3 e4m3"
  "128 128 64  2 4 1 4 e4m3"
  "128 128 64  2 4 1 4 e5m2"
)
set(block
  "16  32  256 1 1 4 4 e4m3"
  "64  64  128 2 2 1 4 e4m3"
  "96  128 128 2 4 1 3 e4m3"
)
# Weight-only kernels widen b to the type of a, so every GPU runs the Ampere version.
set(weight_only
  "16  32  256 1 1 4 4 bfloat16"
  "64  64  128 2 2 1 3 bfloat16"
  "128 128 64  2 4 1 3 bfloat16"
  "16  32  256 1 1 4 4 float16"
  "64  64  128 2 2 1 3 float16"
)

# An Ada GPU can run the rest of an Ampere build, so a build for any 8.x capability gets Ada's kernels too.
set(from_ada ${FP8MM_CUDA_CAPABILITIES})
list(TRANSFORM from_ada REPLACE "^8.$" 89)
list(REMOVE_DUPLICATES from_ada)
fp8mm_portable_code(code_89 ${from_ada})
# Where FP8 mma is emulated, as on Hopper, Ada's kernels spill a little.
set(code_80 ${portable} -Xptxas=-warn-spills)
set(families 80_dense 80_block 80_weight_only)
if(newest GREATER_EQUAL 89)
  list(APPEND families 89_dense 89_block)
endif()

foreach(family IN LISTS families)
  string(SUBSTRING ${family} 0 2 generation)
  string(SUBSTRING ${family} 3 -1 kind)
  string(COMPARE NOTEQUAL ${kind} dense block_scales)
  foreach(tile IN LISTS ${kind} ${kind}_${generation})
    string(REGEX MATCHALL "[^ ]+" tile ${tile})
    list(POP_FRONT tile m n k warps_m warps_n warps_k stages format)
    string(TOUPPER ${format} a_format)
    fp8mm_add_instance(sm${family}_${m}x${n}x${k}_${format} ${code_${generation}})
  endforeach()
endforeach()
fp8mm_add_family(sm80 cost.cpp table.cpp)
