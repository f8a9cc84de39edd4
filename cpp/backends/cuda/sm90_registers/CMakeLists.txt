# The table of Hopper kernels that take the weights through registers. A tile has a kernel for each type of
# input, except that the widest has none for FP8, as it lacks the registers for partial sums.
set(tiles 16x128 32x128 64x128 128x128 256x128)
if(NOT 90 IN_LIST FP8MM_CUDA_CAPABILITIES)
  set(tiles "")
endif()

foreach(tile IN LISTS tiles)
  string(REPLACE x ";" sides ${tile})
  list(POP_FRONT sides m n)
  set(inputs bfloat16 float16)
  set(k 64)  # This must agree with Tile::k().
  if(m LESS 256)
    set(k 128)
    list(APPEND inputs fp8)
  endif()
  foreach(input IN LISTS inputs)
    set(atom_header mma_sm90_gmma.hpp)
    if(input STREQUAL "fp8")
      set(type E4M3)
      set(atoms E4M3E4M3 E4M3E5M2 E5M2E4M3 E5M2E5M2)  # The format of b, then of a.
      list(TRANSFORM atoms REPLACE "(.+)" "MMA_64x${m}x32_F32\\1_RS_TN<>")
      list(JOIN atoms ", " atoms)
    else()
      string(TOUPPER ${input} type)
      string(REPLACE LOAT "" short ${type})
      set(atoms "MMA_64x${m}x16_F32${short}${short}_RS<Major::K, Major::K>")
      if(m LESS 128)  # This must agree with Config::kSparse.
        set(atoms "SPARSE::GMMA_64x${m}x32_F32${short}${short}_RS<Major::K, Major::K>")
        set(atom_header mma_sm90_gmma_sparse.hpp)
      endif()
    endif()
    fp8mm_add_instance(sm90_registers_${tile}x${k}_${input}
      --generate-code=arch=compute_90a,code=sm_90a -Xptxas=-warn-spills)
  endforeach()
endforeach()
fp8mm_add_family(sm90_registers cost.cpp params.cpp plan.cpp table.cpp)
