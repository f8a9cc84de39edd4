# The table of Hopper kernels, and a translation unit for each. m and n are the caller's; `side` is the operand on
# wgmma's 64-row side, whose rows the warp groups divide. In a sparse kernel that operand is the 2:4 one.
set(tiles
  # kind  side m   n   k   groups   accumulation formats
  "dense  b    16  64  256 1        accurate     e4m3"
  "dense  b    16  64  512 1        accurate     e4m3"
  "dense  b    32  64  256 1        accurate     any"
  "dense  b    32  64  512 1        accurate     e4m3"
  "dense  b    32  128 128 2        accurate     e4m3"
  "dense  b    48  64  256 1        accurate     e4m3"
  "dense  b    64  64  256 1        accurate     e4m3"
  "dense  b    64  128 128 2        accurate     e4m3"
  "dense  b    80  128 128 2        accurate     e4m3"
  "dense  b    96  128 128 2        accurate     e4m3"
  "dense  b    128 64  256 1        accurate     e4m3"
  "dense  b    128 128 128 2        accurate     any"
  "dense  b    160 128 128 2        accurate     e4m3"
  "dense  b    192 128 128 2        accurate     e4m3"
  "dense  b    96  192 128 3        accurate     e4m3"
  "dense  b    128 192 128 3        accurate     e4m3"
  "dense  b    128 256 128 2        accurate     any"
  "dense  a    64  64  256 1        accurate     e4m3"
  "dense  a    128 48  256 2        accurate     e4m3"
  "dense  a    128 96  128 2        accurate     e4m3"
  "dense  a    128 224 128 2        accurate     e4m3"
  "dense  b    96  64  128 1        fast         e4m3"
  "dense  b    128 64  128 1        fast         e4m3"
  "dense  b    192 64  128 1        fast         e4m3"
  "dense  b    256 128 128 2        fast         e4m3"
  "dense  a    128 80  128 2        fast         e4m3"
  "dense  a    128 96  128 2        fast         e4m3"
  "dense  a    128 224 128 2        fast         e4m3"
  "dense  a    128 256 128 2        fast         e4m3"
  "dense  b    128 128 128 pingpong fast         e4m3"
  "dense  b    160 128 128 pingpong fast         e4m3"
  "dense  b    192 128 128 pingpong fast         e4m3"
  "dense  b    256 64  128 pingpong fast         e4m3"
  "dense  a    64  256 128 pingpong fast         e4m3"
  "block  b    16  64  256 1        accurate     e4m3"
  "block  b    16  64  512 1        accurate     e4m3"
  "block  b    32  64  256 1        accurate     any"
  "block  b    64  64  128 1        accurate     e4m3"
  "block  b    128 128 128 2        accurate     any"
  "block  b    96  256 128 2        accurate     e4m3"
  "block  a    64  48  256 1        accurate     e4m3"
  "block  a    64  64  256 1        accurate     e4m3"
  "block  a    64  96  256 1        accurate     e4m3"
  "block  a    64  128 128 1        accurate     e4m3"
  "block  a    128 96  128 2        accurate     e4m3"
  "block  a    128 128 128 2        accurate     any"
  "block  a    128 160 128 2        accurate     e4m3"
  "block  a    128 192 128 2        accurate     e4m3"
  "block  a    128 224 128 2        accurate     e4m3"
  "block  a    128 256 128 2        accurate     e4m3"
  "block  a    192 128 128 3        accurate     e4m3"
  "sparse b    16  64  512 1        accurate     e4m3"
  "sparse b    32  64  512 1        accurate     any"
  "sparse b    64  64  256 1        accurate     e4m3"
  "sparse b    64  128 256 2        accurate     e4m3"
  "sparse b    128 128 256 2        accurate     any"
  "sparse b    256 128 128 2        fast         any"
  "sparse b    192 128 128 pingpong fast         e4m3"
  "sparse a    64  128 256 1        accurate     e4m3"
  "sparse a    128 128 256 2        accurate     any"
  "sparse a    128 192 128 2        fast         e4m3"
  "sparse a    128 192 128 pingpong fast         e4m3"
  "sparse a    128 256 128 2        fast         any"
)
set(quantizer quantizer.cu)
if(NOT 90 IN_LIST FP8MM_CUDA_CAPABILITIES)
  set(tiles "")
  set(quantizer "")
endif()

foreach(tile IN LISTS tiles)
  string(REGEX MATCHALL "[^ ]+" tile ${tile})
  list(POP_FRONT tile family side m n k groups accumulation formats)
  string(REPLACE sparse sparse_${side} label ${family})
  set(name sm90_${label}_${m}x${n}x${k}_${accumulation})
  string(COMPARE EQUAL ${groups} pingpong pingpong)
  if(pingpong)
    string(APPEND name _pingpong)
    set(groups 2)
  endif()
  # In a wide tile, the 64-row side usually has the weights with row scales, and the activations with block
  # scales. The exceptions are named _swapped.
  if("${family} ${side}" STREQUAL "dense a" OR "${family} ${side} ${groups}" STREQUAL "block b 2")
    string(APPEND name _swapped)
  endif()
  string(APPEND name _${formats})
  string(COMPARE EQUAL ${side} a transposed)
  string(COMPARE EQUAL ${accumulation} fast fast)
  string(COMPARE EQUAL ${formats} any takes_e5m2)
  if(transposed)
    set(swapped ${n} ${m})
    list(POP_FRONT swapped m n)
  endif()
  set(mma_m ${m})  # This must agree with Tile::mma_m().
  if(NOT fast AND m GREATER 192)
    math(EXPR mma_m "${m} / 2")
  endif()
  set(atom MMA_64x${mma_m}x32)
  set(atom_header mma_sm90_gmma.hpp)
  if(family STREQUAL "sparse")
    set(kind kSparse)
    set(atom SPARSE::GMMA_64x${mma_m}x64)
    set(atom_header mma_sm90_gmma_sparse.hpp)
  elseif(family STREQUAL "block")
    set(kind kBlock)
  else()
    set(kind kDense)
  endif()
  set(atoms E4M3E4M3)  # Indexed by Params::formats.
  if(takes_e5m2)
    list(APPEND atoms E4M3E5M2 E5M2E4M3 E5M2E5M2)
  endif()
  list(TRANSFORM atoms REPLACE "(.+)" "cute::SM90::GMMA::${atom}_F32\\1_SS_TN<>")
  list(JOIN atoms ", " atoms)
  # The warps that load and store have few registers and may spill some, so ptxas isn't asked to warn of that.
  fp8mm_add_instance(${name} --generate-code=arch=compute_90a,code=sm_90a)
endforeach()
# One of these kernels spills a word, which costs less than fewer blocks at once would.
set_property(SOURCE quantizer.cu PROPERTY COMPILE_OPTIONS --generate-code=arch=compute_90,code=sm_90)
fp8mm_add_family(sm90 cost.cpp factors.cpp params.cpp plan.cpp support.cpp table.cpp ${quantizer})
