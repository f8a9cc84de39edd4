// Quantising and dequantising on the current device.
#pragma once

#include "backends/gpu/runtime.hpp"

namespace fp8mm::gpu {

Status enqueue(const Quantize& job, const Device& device, void* stream);
Status load_quantizers();

// Five kinds of Quantize have files of their own.
Status sparsify(const Quantize& job, const Device& device, void* stream);
Status load_sparsifiers();

// Jobs with a norm, except those that find row scales.
Status quantize_normed(const Quantize& job, const Device& device, void* stream);
Status load_normed_quantizers();

// Jobs whose scales cover neither rows nor the tensor.
bool has_block_scales(const Quantize& job);
Status quantize_blocks(const Quantize& job, const Device& device, void* stream);
Status load_block_quantizers();

// Jobs with a column-major x that find scales for its rows, or for long parts of them.
bool suits_transposing(const Quantize& job);
// Whether such a job would read x only once.
bool holds_its_strips(const Quantize& job, const Device& device);
Status quantize_transposed(const Quantize& job, const Device& device, void* stream);
Status load_transposing_quantizers();

// Jobs with two outputs or blocks of 128x128, and for a column-major x, blocks of 1x128 or very long rows.
bool suits_tiles(const Quantize& job, const Device& device);
Status quantize_tiles(const Quantize& job, const Device& device, void* stream);
Status load_tile_quantizers();

Status enqueue(const Dequantize& job, const Device& device, void* stream);
Status load_dequantizer();

}  // namespace fp8mm::gpu
