# Sets FP8MM_GPU_SOURCES to what both the CUDA and the HIP plug-in compile. They need the plug-in's own folder on
# the include path, for its vendor/ headers.
set(FP8MM_GPU_SOURCES
  backend.cpp general/general.cu general/selective.cu passes/combine.cu passes/repack.cu passes/route.cu
  passes/transform.cu quantize/blocks.cu quantize/dequantize.cu quantize/normed.cu quantize/quantize.cu
  quantize/sparsify.cu quantize/tiles.cu quantize/transposed.cu)
list(TRANSFORM FP8MM_GPU_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
