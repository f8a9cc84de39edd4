// Plain code for the block loads and prefetches of SPV_INTEL_2d_block_io, with the restrictions of that
// extension and of cl_intel_subgroup_2d_block_io. It knows only the block shapes in which a lane gets one
// element of each row, and takes any other for a broken rule.
#pragma once

#include "rules.hpp"

namespace stand_in {

struct Block {
  int element_bytes, width, height, count;
};

struct Memory {
  const void* base;
  int width, height, pitch;
  int x, y;
};

// These are the rows of the extension's table of shapes that the kernels use.
inline bool is_listed_height(int rows) { return rows > 0 && rows <= 32 && !(rows & (rows - 1)); }

inline bool is_listed_load(Block block) {
  return (block.element_bytes == 2 || block.element_bytes == 4) && block.width == kSubGroup &&
         is_listed_height(block.height) && block.count == 1;
}

inline bool is_listed_prefetch(Block block) {
  return block.element_bytes == 1 && block.width == 32 && is_listed_height(block.height) && block.count == 2;
}

inline bool is_listed_transpose(Block block) {
  return block.element_bytes == 4 && block.width == 8 && block.height == kSubGroup && block.count == 1;
}

inline Broken check(Block block, Memory memory) {
  constexpr int kMost = 1 << 24;
  const auto address = reinterpret_cast<uintptr_t>(memory.base);
  const bool uniform = are_uniform(address, memory.width, memory.height, memory.pitch, memory.x, memory.y);
  if (!is_whole_sub_group()) return kWholeSubGroup;
  if (!uniform) return kUniformOperands;
  if (address % 64) return kBaseAlignment;
  if (memory.width < 64 || memory.width > kMost || memory.width % 4) return kWidth;
  if (memory.height < 1 || memory.height > kMost) return kHeight;
  if (memory.pitch < memory.width || memory.pitch > kMost || memory.pitch % 16) return kPitch;
  if (memory.x * block.element_bytes % 4) return kCoordinate;
  return kNone;
}

template <class Element>
Element element_at(Memory memory, int x, int y) {
  if (x < 0 || x >= memory.width / int{sizeof(Element)} || y < 0 || y >= memory.height) return 0;
  const auto* row = static_cast<const uint8_t*>(memory.base) + int64_t{y} * memory.pitch;
  return reinterpret_cast<const Element*>(row)[x];
}

// After a broken rule, nothing is read and the destination is all ones, which is NaN in every float type.
template <class Element>
void load(Block block, Memory memory, bool transposed, Element* destination) {
  const bool listed = transposed ? is_listed_transpose(block) : is_listed_load(block);
  const bool kept = obeyed(listed ? check(block, memory) : kBlockShape);
  for (int i = 0; i < (transposed ? block.width : block.height); ++i) {
    const int x = memory.x + (transposed ? i : lane()), y = memory.y + (transposed ? lane() : i);
    destination[i] = kept ? element_at<Element>(memory, x, y) : Element(-1);
  }
}

inline void load(Block block, Memory memory, bool transposed, void* destination) {
  if (block.element_bytes == 2) return load(block, memory, transposed, static_cast<uint16_t*>(destination));
  load(block, memory, transposed, static_cast<uint32_t*>(destination));
}

}  // namespace stand_in

SYCL_EXTERNAL [[gnu::always_inline]] void stand_in_load(int element_bytes, int block_width, int block_height,
                                                        int blocks, const void* base, int width, int height,
                                                        int pitch, stand_in::Vector<int, 2> at,
                                                        void* destination) {
  stand_in::load({element_bytes, block_width, block_height, blocks},
                 {base, width, height, pitch, at[0], at[1]}, false, destination);
}

SYCL_EXTERNAL [[gnu::always_inline]] void stand_in_load_transposed(int element_bytes, int block_width,
                                                                   int block_height, int blocks,
                                                                   const void* base, int width, int height,
                                                                   int pitch, stand_in::Vector<int, 2> at,
                                                                   void* destination) {
  stand_in::load({element_bytes, block_width, block_height, blocks},
                 {base, width, height, pitch, at[0], at[1]}, true, destination);
}

SYCL_EXTERNAL [[gnu::always_inline]] void stand_in_prefetch(int element_bytes, int block_width,
                                                            int block_height, int blocks, const void* base,
                                                            int width, int height, int pitch,
                                                            stand_in::Vector<int, 2> at) {
  using namespace stand_in;
  const Block block{element_bytes, block_width, block_height, blocks};
  obeyed(is_listed_prefetch(block) ? check(block, {base, width, height, pitch, at[0], at[1]}) : kBlockShape);
}
