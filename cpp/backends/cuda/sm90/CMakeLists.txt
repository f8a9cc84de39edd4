# The table of Hopper kernels, and a translation unit for each. m and n are the caller's; `side` is the operand on
# wgmma's 64-row side, whose rows the warp groups divide. In a sparse kernel that operand is the 2:4 one.
set(tiles
  # kind  side m   n   k   groups accumulation format of a
  "dense  b    16  64  256 1      accurate     e4m3"
  "dense  b    16  64  512 1      accurate     e4m3"
  "dense  b    32  64  256 1      accurate     e4m3"
  "dense  b    32  128 128 2      accurate     e4m3"
  "dense  b    64  64  256 1      accurate     e4m3"
  "dense  b    64  128 128 2      accurate     e4m3"
  "dense  b    80  128 128 2      accurate     e4m3"
  "dense  b    96  128 128 2      accurate     e4m3"
  "dense  b    128 64  256 1      accurate     e4m3"
  "dense  b    128 128 128 2      accurate     e4m3"
  "dense  b    160 128 128 2      accurate     e4m3"
  "dense  b    192 128 128 2      accurate     e4m3"
  "dense  b    96  192 128 3      accurate     e4m3"
  "dense  b    128 192 128 3      accurate     e4m3"
  "dense  b    128 256 128 2      accurate     e4m3"
  "dense  b    96  64  128 1      fast         e4m3"
  "dense  b    128 64  128 1      fast         e4m3"
  "dense  b    192 64  128 1      fast         e4m3"
  "dense  b    128 128 128 2      fast         e4m3"
  "dense  b    160 128 128 2      fast         e4m3"
  "dense  b    256 128 128 2      fast         e4m3"
  "dense  b    32  64  256 1      accurate     e5m2"
  "dense  b    128 128 128 2      accurate     e5m2"
  "block  b    16  64  256 1      accurate     e4m3"
  "block  b    32  64  256 1      accurate     e4m3"
  "block  b    64  64  128 1      accurate     e4m3"
  "block  a    128 64  128 2      accurate     e4m3"
  "block  a    128 128 128 2      accurate     e4m3"
  "block  a    192 128 128 3      accurate     e4m3"
  "block  a    256 128 128 2      accurate     e4m3"
  "sparse b    16  64  512 1      accurate     e4m3"
  "sparse b    32  64  512 1      accurate     e4m3"
  "sparse b    64  64  256 1      accurate     e4m3"
  "sparse b    64  128 256 2      accurate     e4m3"
  "sparse b    128 128 256 2      accurate     e4m3"
  "sparse b    256 128 128 2      fast         e4m3"
  "sparse a    64  128 256 1      accurate     e4m3"
  "sparse a    128 128 256 2      accurate     e4m3"
  "sparse a    128 192 128 2      fast         e4m3"
  "sparse a    128 256 128 2      fast         e4m3"
)

foreach(tile IN LISTS tiles)
  string(REGEX MATCHALL "[^ ]+" tile ${tile})
  list(POP_FRONT tile family side m n k groups accumulation format)
  string(REPLACE sparse sparse_${side} label ${family})
  set(name sm90_${label}_${m}x${n}x${k}_${accumulation}_${format})
  string(COMPARE EQUAL ${side} a transposed)
  string(COMPARE EQUAL ${accumulation} fast fast)
  string(TOUPPER ${format} a_format)
  if(transposed)
    set(swapped ${n} ${m})
    list(POP_FRONT swapped m n)
  endif()
  set(atom MMA_64x${m}x32)
  set(atom_header mma_sm90_gmma.hpp)
  if(family STREQUAL "sparse")
    set(kind kSparse)
    set(atom SPARSE::GMMA_64x${m}x64)
    set(atom_header mma_sm90_gmma_sparse.hpp)
  elseif(family STREQUAL "block")
    set(kind kBlock)
  else()
    set(kind kDense)
  endif()
  configure_file(instance.cu.in ${name}.cu @ONLY)
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
  # Three groups leave the courier so few registers that it spills some, once a tile and off the critical path.
  if(groups LESS 3)
    set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu PROPERTY COMPILE_OPTIONS -Xptxas=-warn-spills)
  endif()
  list(APPEND calls "${name}()")
endforeach()
list(JOIN calls ", " calls)
configure_file(instances.cpp.in instances.cpp @ONLY)

fp8mm_fetch_headers(cutlass
  REQUIREMENT nvidia-cutlass==4.2.0.0
  SHA256 f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6
  SUBDIR cutlass_library/source/include
  OVERRIDE FP8MM_CUTLASS_INCLUDE)

add_library(fp8mm_sm90 OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/instances.cpp
  cost.cpp params.cpp plan.cpp support.cpp table.cpp)
set_target_properties(fp8mm_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
target_include_directories(fp8mm_sm90 SYSTEM PRIVATE ${cutlass})
target_link_libraries(fp8mm_sm90 PRIVATE fp8mm_cuda_options)
