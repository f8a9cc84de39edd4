// The loader: the warp in which one thread keeps the ring full through TMA.
#pragma once

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/sm90_registers/block.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class Loader {
 public:
  __device__ explicit Loader(const Block<C>& block) : block_(block), plan_(block.plan) {}

  __device__ void run() {
    const bool leads = cute::elect_one_sync();
    bool is_first = true;
    if (block_.is_paired()) cute::cluster_wait();
    block_.for_each_tile([&](const Work& work) {
      const int early = is_first ? min(plan_.early, work.k_tiles) : 0;
      if (is_first) {
        if (leads) start(work, early);
        __syncwarp();
        if (plan_.split > 1) cute::cluster_wait();
        wait_for_previous_kernel();
      }
      if (leads) load_tile(work, early);
      is_first = false;
      __syncwarp();
    });
    if (leads && block_.is_paired()) await_other_block();
  }

 private:
  using Policy = cute::TMA::CacheHintSm90;

  // The weights of the first `early` stages are already on their way.
  __device__ void load_tile(const Work& work, int early) {
#pragma unroll 1
    for (int i = 0, k = block_.first_k(); i < work.k_tiles; ++i, k += C::kK, cursor_.advance(plan_.stages)) {
      if (i >= early) {
        block_.control().empty[cursor_.index].wait(cursor_.phase ^ 1);
        load_weights(work, cursor_.index, k);
      }
      load_input(work, cursor_.index, k);
    }
  }

  // A block must outlive the other one's last signals to it.
  __device__ void await_other_block() {
#pragma unroll 1
    for (int i = 0; i < plan_.stages; ++i, cursor_.advance(plan_.stages))
      block_.control().empty[cursor_.index].wait(cursor_.phase ^ 1);
  }

  // Starts reading the weights, as memory would otherwise idle while the previous kernel ends. Constant
  // weights go into the ring. Others go only into L2, which stays coherent with whatever that kernel still
  // writes.
  __device__ void start(const Work& work, int early) const {
#pragma unroll 1
    for (int i = 0; i < early; ++i) load_weights(work, i, block_.first_k() + i * C::kK);
#pragma unroll 1
    for (int i = 0; i < min(plan_.prefetched, work.k_tiles); ++i) {
      for_each_box(work, block_.first_k() + i * C::kK, [&](int, int x, int y, int z) {
        // CuTe's form of this instruction takes no policy.
        asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;"
                     :
                     : "l"(&block_.params.b_map), "r"(x), "r"(y), "r"(z), "l"(weight_policy()));
      });
    }
  }

  // Calls visit(offset in the stage, coordinates...) for the boxes of one stage of weights.
  template <class Visit>
  __device__ void for_each_box(const Work& work, int k, Visit&& visit) const {
    const int matrix = block_.gemm.b.batch_stride ? work.b_matrix : 0;
    if (is_unaligned(plan_.layout)) return;
    const bool by_column = plan_.layout == Layout::kColumnMajor;
    const auto box = [&](int offset, int row) {
      visit(offset, by_column ? row : k, by_column ? k : row, matrix);
    };
    box(0, work.first_col);
    if (plan_.gated) box(C::kN / 2 * C::kK, work.first_col + C::kN / 2 + plan_.to_second_half);
  }

  __device__ uint64_t weight_policy() const {
    return static_cast<uint64_t>(plan_.stream_weights ? Policy::EVICT_FIRST : Policy::EVICT_NORMAL);
  }

  __device__ uint64_t* full(int stage) const {
    return reinterpret_cast<uint64_t*>(&block_.control().full[stage]);
  }

  // This must be a stage's first load, because it tells the barrier how many bytes to expect.
  __device__ void load_weights(const Work& work, int stage, int k) const {
    block_.control().full[stage].arrive_and_expect_tx(plan_.tma_bytes);
    for_each_box(work, k, [&](int offset, int x, int y, int z) {
      cute::SM90_TMA_LOAD_3D::copy(&block_.params.b_map, full(stage), weight_policy(),
                                   block_.b_tile(stage) + offset, x, y, z);
    });
  }

  __device__ void load_input(const Work& work, int stage, int k) const {
    constexpr int kBoxCols = kSwizzleBytes / bytes_of(C::kInput), kBothBlocks = 0b11;
    constexpr auto kPolicy = static_cast<uint64_t>(Policy::EVICT_NORMAL);
    const int row = block_.side() * C::kM / 2, matrix = block_.gemm.a.batch_stride ? work.a_matrix : 0;
#pragma unroll
    for (int box = 0; box < C::kK / kBoxCols; ++box) {
      uint8_t* target = block_.a_tile(stage) + (box * C::kM + row) * kSwizzleBytes;
      if (block_.is_paired()) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&block_.params.a_map, full(stage), kBothBlocks, kPolicy,
                                               target, k + box * kBoxCols, work.first_row + row, matrix);
      } else {
        cute::SM90_TMA_LOAD_3D::copy(&block_.params.a_map, full(stage), kPolicy, target, k + box * kBoxCols,
                                     work.first_row, matrix);
      }
    }
  }

  const Block<C>& block_;
  const Plan& plan_;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90_registers
