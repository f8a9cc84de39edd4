# The table of Ampere and Ada kernels. A line of a list without a number makes a kernel for each of the two
# generations. All fit the 99 KB of the smallest GPUs. Only tiles whose warps don't split k serve batch_invariant.
set(dense
  # m  n   k   warps along m, n and k, stages, format of a
  "8   32  256 1 1 4 4 e4m3"
  "16  32  256 1 1 4 4 e4m3"
  "32  32  256 1 1 4 4 e4m3"
  "32  64  256 1 1 4 4 e4m3"
  "16  64  256 1 4 1 4 e4m3"
  "16  64  256 1 4 1 4 e5m2"
)
set(block
  "8   32  256 1 1 4 4 e4m3"
  "16  32  256 1 1 4 4 e4m3"
)
# On Ampere a warp has all of a tile's rows of a, so that each weight is widened only once.
set(dense_80
  "16  32  512 1 1 8 4 e4m3"
  "64  64  128 1 2 2 4 e4m3"
  "64  128 128 1 4 1 3 e4m3"
  "128 128 64  1 4 1 3 e4m3"
  "128 128 64  1 4 1 3 e5m2"
)
set(block_80
  "16  32  512 1 1 8 3 e4m3"
  "64  64  128 1 2 2 4 e4m3"
  "64  128 128 1 4 1 3 e4m3"
)
# Ada needs registers for the sums of each step too, so its largest tiles have twice the warps.
set(dense_89
  "64  64  128 2 2 1 4 e4m3"
  "64  64  256 2 1 4 3 e4m3"
  "128 128 64  2 4 1 4 e4m3"
  "128 128 64  2 4 1 4 e5m2"
)
set(block_89
  "64  64  128 2 2 1 4 e4m3"
  "96  128 128 2 4 1 3 e4m3"
)
# Weight-only kernels widen b to the type of a, so every GPU runs the Ampere version. They take block scales too,
# unless their stages are shorter than a block.
set(weight_only
  "8   32  256 1 1 4 4 bfloat16"
  "16  32  256 1 1 4 3 bfloat16"
  "16  32  512 1 1 8 3 bfloat16"
  "64  64  128 1 2 2 4 bfloat16"
  "64  128 128 1 4 1 3 bfloat16"
  "128 128 64  1 4 1 3 bfloat16"
  "16  32  256 1 1 4 3 float16"
  "64  128 128 1 4 1 3 float16"
  "128 128 64  1 4 1 3 float16"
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
  foreach(tile IN LISTS ${kind} ${kind}_${generation})
    string(REGEX MATCHALL "[^ ]+" tile ${tile})
    list(POP_FRONT tile m n k warps_m warps_n warps_k stages format)
    set(block_scales 0)
    if(NOT kind STREQUAL "dense" AND k GREATER_EQUAL 128)
      set(block_scales 1)
    endif()
    string(TOUPPER ${format} a_format)
    fp8mm_add_instance(sm${family}_${m}x${n}x${k}_${format} ${code_${generation}})
  endforeach()
endforeach()
set_property(SOURCE parts.cu PROPERTY COMPILE_OPTIONS ${code_80})
fp8mm_add_family(sm80 cost.cpp parts.cu table.cpp)
