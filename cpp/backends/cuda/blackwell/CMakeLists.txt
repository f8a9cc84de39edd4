# The table of Blackwell kernels, by architecture. With two blocks, a pair of multiprocessors shares the tile.
set(tiles_100
  # kind m   n   k   blocks
  "dense 64  64  128 1"
  "dense 128 128 128 1"
  "dense 256 256 128 2"
  "block 128 128 128 1"
  "mx    128 128 128 1"
)
set(tiles_120
  "dense 128 128 64  1"
  "block 128 128 128 1"
  "mx    128 128 128 1"
)
option(FP8MM_BLACKWELL_ON_HOPPER "For tests: also build all but the mainloop of Blackwell's kernels for Hopper" OFF)
if(FP8MM_BLACKWELL_ON_HOPPER)
  set(tiles_90
    "dense 128 128 128 1"
    "dense 256 128 128 2"
    "block 128 128 128 1"
  )
endif()
set(scaling_dense kRows)
set(scaling_block kBlocks)
set(scaling_mx kMx)

# Code for a whole family, such as sm100 and sm103, needs CUDA 12.9.
set(capabilities ${FP8MM_CUDA_CAPABILITIES})
set(has_family_code 0)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.9)
  set(has_family_code 1)
  list(TRANSFORM capabilities REPLACE "^(1.).$" "\\10")
  list(REMOVE_DUPLICATES capabilities)
endif()

# An architecture's kernels share a translation unit, because CUTLASS's headers take longer to compile than a kernel.
foreach(architecture IN LISTS capabilities)
  set(configs "")
  set(entries "")
  foreach(tile IN LISTS tiles_${architecture})
    string(REGEX MATCHALL "[^ ]+" tile ${tile})
    list(POP_FRONT tile kind m n k blocks)
    set(name sm${architecture}_${kind}_${m}x${n}x${k}_cutlass)
    string(APPEND configs "struct ${name}_config {\n  static constexpr Tile kTile{${architecture}, "
                          "Scaling::${scaling_${kind}}, ${m}, ${n}, ${k}, ${blocks}};\n};\n")
    string(APPEND entries "make_entry<${name}_config>(\"${name}\"), ")
  endforeach()
  set(target ${architecture}a)
  if(has_family_code AND architecture GREATER 90)
    set(target ${architecture}f)
  endif()
  if(entries)
    fp8mm_add_instance(sm${architecture}_cutlass --generate-code=arch=compute_${target},code=sm_${target})
  endif()
endforeach()
set_property(SOURCE staging.cu PROPERTY COMPILE_OPTIONS ${portable})
fp8mm_add_family(blackwell staging.cu table.cpp)
set_property(SOURCE table.cpp PROPERTY COMPILE_DEFINITIONS FP8MM_HAS_FAMILY_CODE=${has_family_code})
