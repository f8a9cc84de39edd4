// Quantising and sparsifying. A team, which is a sub-group for a small block and a work-group for a large
// one, reads its block twice: for the scale, and then from the cache for the codes. Blocks that are too few
// and too large for that, such as the whole tensor, take three kernels: the scales are reset, raised by many
// work-groups, and applied. A norm needs a work-group for each row, so a norm with fixed scales, or with any
// but row scales, has a kernel of its own.
#include "backends/sycl/encoding.hpp"
#include "backends/sycl/launch.hpp"
#include "backends/sycl/portable.hpp"

namespace fp8mm::intel {
namespace {

// The blocks of a job, counted along its rows. Those of a 2:4 matrix include its padding.
class Blocks {
 public:
  explicit Blocks(const Quantize& job)
      : rows_(job.meta.type ? round_up(job.rows, FP8MM_SPARSE_PADDING) : job.rows),
        cols_(job.meta.type ? round_up(job.cols, FP8MM_SPARSE_PADDING) : job.cols),
        // FP8MM_WHOLE is replaced by the real size, because padding can make a row longer than that number.
        height_(job.scale.block_rows == FP8MM_WHOLE ? rows_ : job.scale.block_rows),
        width_(job.scale.block_cols == FP8MM_WHOLE ? cols_ : job.scale.block_cols),
        across_(job.scale.block_cols == FP8MM_WHOLE ? 1 : divide_up(cols_, width_)),
        count_(across_ * (job.scale.block_rows == FP8MM_WHOLE ? 1 : divide_up(rows_, height_))),
        scales_(job.scale.values) {}

  int64_t count() const { return count_; }
  int64_t packets_in_each() const { return height_ * divide_up(width_, kPacket); }

  Rectangle area(int64_t index) const {
    const uint32_t row = index / across_ * height_, col = index % across_ * width_;
    return {row, col, std::min(height_, rows_ - row), std::min(width_, cols_ - col)};
  }

  float* scale(int64_t index) const { return element<float>(scales_, index / across_, index % across_); }

 private:
  uint32_t rows_, cols_, height_, width_, across_;
  int64_t count_;
  Matrix scales_;
};

float scale_of(const Quantize& job, uint32_t amax) {
  return scale_for(from_bits(amax), job.amax_limit, job.power_of_two, format_of(job.q.type));
}

template <class Kind>
uint32_t find_amax(const Quantize& job, const Rectangle& area, uint32_t worker, uint32_t workers,
                   float inverse_rms = 1.0f) {
  uint32_t amax = 0;
  for_each_packet(area, worker, workers,
                  [&](const Place& place) { amax = sycl::max(amax, Kind(job, place, inverse_rms).amax()); });
  return amax;
}

// Only the metadata has rows of padding.
void pad_metadata(const Matrix& meta, const Rectangle& area, uint32_t worker, uint32_t workers) {
  for_each_packet(area, worker, workers, [&](const Place& place) {
    *gpu::meta_byte(meta, place.row, place.col) = kPaddingNibble << 4 | kPaddingNibble;
  });
}

template <class Kind, int TeamSize>
struct QuantizeBlocks {
  static constexpr int kTeams = kItems / TeamSize;

  Quantize job;
  Blocks blocks;

  void operator()(const Item& item) const {
    const int team = kTeams == 1 ? 0 : item.sub_group(), member = kTeams == 1 ? item.index() : item.lane();
    for (int64_t index = item.group_index() * kTeams + team; index < blocks.count();
         index += item.groups() * kTeams) {
      const Rectangle area = blocks.area(index);
      if (job.meta.type && area.row >= job.rows) {
        pad_metadata(job.meta, area, member, TeamSize);
        continue;
      }
      if (!job.row_map.in_use(area.row)) continue;
      const float inverse_rms = kTeams == 1 ? find_inverse_rms(item, job, area.row) : 1.0f;
      const uint32_t mine = find_amax<Kind>(job, area, member, TeamSize, inverse_rms);
      const float scale =
          scale_of(job, kTeams == 1 ? sycl::reduce_over_group(item.group, mine, sycl::maximum<>())
                                    : sycl::reduce_over_group(item.lanes, mine, sycl::maximum<>()));
      if (member == 0) *blocks.scale(index) = scale;
      for_each_packet(area, member, TeamSize,
                      [&](const Place& place) { Kind(job, place, inverse_rms).store(job, place, scale); });
    }
  }
};

struct ResetScales {
  Blocks blocks;

  void operator()(const Item& item) const {
    for (int64_t index = item.index(); index < blocks.count(); index += kItems) *blocks.scale(index) = 0.0f;
  }
};

// Scales are positive, so they order like their bits, and an integer atomic finds the largest in any order of
// the work-groups.
struct RaiseScales {
  Quantize job;
  Blocks blocks;
  uint32_t parts;  // The work-groups for each block.

  void operator()(const Item& item) const {
    const uint32_t index = item.group_index() / parts,
                   worker = item.group_index() % parts * kItems + item.index();
    const uint32_t mine = find_amax<DensePacket>(job, blocks.area(index), worker, parts * kItems);
    const float scale = scale_of(job, sycl::reduce_over_group(item.group, mine, sycl::maximum<>()));
    if (item.index() != 0) return;
    sycl::atomic_ref<uint32_t, sycl::memory_order::relaxed, sycl::memory_scope::device,
                     sycl::access::address_space::global_space>(
        *reinterpret_cast<uint32_t*>(blocks.scale(index)))
        .fetch_max(to_bits(scale));
  }
};

void apply_to_area(const Quantize& job, const Rectangle& area, uint32_t worker, uint32_t workers,
                   float inverse_rms) {
  for_each_packet(area, worker, workers, [&](const Place& place) {
    if (job.row_map.in_use(place.row))
      store_quantized(job, place, load_prepared(job, place, inverse_rms), load_scales(job.scale, place));
  });
}

struct ApplyScales {
  Quantize job;

  void operator()(const Item& item) const {
    const Rectangle all{0, 0, static_cast<uint32_t>(job.rows), static_cast<uint32_t>(job.cols)};
    apply_to_area(job, all, item.group_index() * kItems + item.index(), item.groups() * kItems, 1.0f);
  }
};

// A work-group takes a strip of rows that share their scales. It goes down the strip to find those, unless
// they are fixed, and again to apply them.
struct QuantizeNormedStrips {
  Quantize job;
  uint32_t height;

  void operator()(const Item& item) const {
    const uint32_t cols = job.cols;
    for (int64_t first = int64_t{item.group_index()} * height; first < job.rows;
         first += int64_t{item.groups()} * height) {
      if (!job.row_map.in_use(first)) continue;
      float inverse_rms = 1.0f;
      for (int round = job.fixed_scale; round < 2; ++round) {
        for (uint32_t row = first; row < std::min(first + height, job.rows); ++row) {
          if (round == job.fixed_scale || height > 1) inverse_rms = find_inverse_rms(item, job, row);
          if (round == 0) raise_scales(item, row, inverse_rms);
          if (round == 1) apply_to_area(job, {row, 0, 1, cols}, item.index(), kItems, inverse_rms);
        }
        sycl::group_barrier(item.group);
      }
    }
  }

  // Sub-groups take turns at a row's blocks or, if it has only one, all work on that. In every row of the
  // strip, the same work-item writes a given scale.
  void raise_scales(const Item& item, uint32_t row, float inverse_rms) const {
    const uint32_t cols = job.cols, width = std::min<uint32_t>(job.scale.block_cols, cols);
    const bool shared = width == cols;
    const uint32_t member = shared ? item.index() : item.lane(), team = shared ? 0 : item.sub_group();
    // Every sub-group runs every iteration, so that all reach the work-group's reduction together.
    for (uint64_t first = 0; first * width < cols; first += kSubGroups) {
      const uint32_t block = first + team, col = std::min<uint64_t>((first + team) * width, cols);
      const Rectangle area{row, col, 1, std::min(width, cols - col)};
      uint32_t amax = find_amax<DensePacket>(job, area, member, shared ? kItems : kLanes, inverse_rms);
      amax = shared ? sycl::reduce_over_group(item.group, amax, sycl::maximum<>())
                    : sycl::reduce_over_group(item.lanes, amax, sycl::maximum<>());
      if (member != 0 || col == cols) continue;
      float& scale = *element<float>(job.scale.values, row / height, block);
      scale = sycl::fmax(scale_of(job, amax), row % height ? scale : 0.0f);
    }
  }
};

void apply_scales(const Quantize& job, Queue& queue) {
  launch_groups(queue, divide_up(job.rows * divide_up(job.cols, kPacket), kItems), 0, ApplyScales{job});
}

template <class Kind>
void quantize_by_teams(const Quantize& job, const Blocks& blocks, Queue& queue) {
  if (blocks.packets_in_each() < kItems && !job.norm.present)
    return launch_groups(queue, divide_up(blocks.count(), kSubGroups), 0,
                         QuantizeBlocks<Kind, kLanes>{job, blocks});
  launch_groups(queue, blocks.count(), 0, QuantizeBlocks<Kind, kItems>{job, blocks});
}

}  // namespace

void enqueue(const Quantize& given, const Device& device, Queue& queue) {
  if (given.transposed.type) {
    enqueue(given.first_output(), device, queue);
    return enqueue(given.second_output(), device, queue);
  }
  Quantize job = given;
  if (job.rows == 0 || job.cols == 0) job.norm = {};
  if (job.norm.present && (job.fixed_scale || !job.scale.by_row())) {
    const uint32_t height = job.fixed_scale ? 1 : std::min<int64_t>(job.scale.block_rows, job.rows);
    return launch_groups(queue, divide_up(job.rows, height), 0, QuantizeNormedStrips{job, height});
  }
  if (job.fixed_scale) return apply_scales(job, queue);
  const Blocks blocks(job);
  if (job.meta.type) return quantize_by_teams<SparsePacket>(job, blocks, queue);

  // kGroupsPerUnit work-groups fill an Xe core. Dividing a block among work-groups costs two more launches,
  // which pays only if each work-item still gets kRounds packets.
  constexpr int kGroupsPerUnit = 8, kRounds = 32;
  const int64_t parts =
      std::min(kGroupsPerUnit * device.units / blocks.count(), blocks.packets_in_each() / (kItems * kRounds));
  // Not every GPU has atomics in the host's memory.
  if (parts < 2 || job.norm.present || queue.is_host_memory(job.scale.values.data))
    return quantize_by_teams<DensePacket>(job, blocks, queue);
  launch_groups(queue, 1, 0, ResetScales{blocks});
  launch_groups(queue, blocks.count() * parts, 0, RaiseScales{job, blocks, static_cast<uint32_t>(parts)});
  apply_scales(job, queue);
}

Functions quantize_functions() {
  return functions_of<QuantizeBlocks<DensePacket, kLanes>, QuantizeBlocks<DensePacket, kItems>,
                      QuantizeBlocks<SparsePacket, kLanes>, QuantizeBlocks<SparsePacket, kItems>, ResetScales,
                      RaiseScales, ApplyScales, QuantizeNormedStrips>();
}

}  // namespace fp8mm::intel
