// The Route pass: a stable counting sort in one launch, in which no block waits for another. Plain C++, for
// any GPU's compiler, over the primitives of a `Thread` (warp.cuh).
//
// A block places a run of the choices. It first counts all of them by expert in shared memory, those before
// its run apart from the rest, which tells it where each expert's next row is. Its warps then take turns, in
// the order of their choices, to claim rows; within a warp, ballots rank the lanes that chose the same
// expert. Every block reads every id, so the blocks are few.
#pragma once

#include <algorithm>

#include "backends/gpu/addressing.hpp"

namespace fp8mm::gpu {

// The sort must run on a block with no more warps than a warp has lanes.
class Sort {
 public:
  // The experts that are counted at once. The ids are read again for each further window.
  static constexpr int kWindow = 2048;

  struct Shared {
    int32_t next_row[kWindow];  // Each expert's next row. At first, its choices before this block's run.
    int32_t later[kWindow];     // Each expert's other choices.
    int32_t by_warp[32];
  };

  explicit Sort(const Route& job) : job_(job), choices_(job.tokens * job.top), top_(job.top) {
    constexpr int64_t kShortestRun = 128, kMostBlocks = 64;
    run_ = std::max(kShortestRun, divide_up(choices_, kMostBlocks));
    if (job.top == 1) job_.ids.col_stride = job.ids.row_stride;
    flat_ = job.tokens == 1 || job.ids.row_stride == job.top * job_.ids.col_stride;
  }

  unsigned blocks() const { return std::max<int64_t>(divide_up(choices_, run_), 1); }

  template <class Thread>
  FP8MM_DEVICE void run(const Thread& thread, Shared& shared) const {
    const uint32_t start = thread.block() * run_, end = start + run_ < choices_ ? start + run_ : choices_;
    uint32_t total = 0;
    // Without experts there is still one window, which drops every choice.
#pragma unroll 1
    for (int64_t first = 0; first == 0 || first < job_.experts; first += kWindow) {
      const Window window{first,
                          job_.experts - first < kWindow ? static_cast<int>(job_.experts - first) : kWindow};
      for (int bin = thread.index(); bin < window.experts; bin += thread.block_threads())
        shared.next_row[bin] = shared.later[bin] = 0;
      thread.sync_block();
      count_choices(thread, window, start, shared);
      thread.sync_block();
      find_rows(thread, window, total, shared);
      place_run(thread, window, start, end, shared);
    }
    if (thread.block() == 0 && thread.index() == 0) integers(job_.sizes)[job_.experts] = total;
    for (uint32_t row = (start > total ? start : total) + thread.index(); row < end;
         row += thread.block_threads())
      integers(job_.sources)[row] = 0;
  }

 private:
  static constexpr int kDropped = -1;

  struct Window {
    int64_t first;
    int experts;

    // An expert's place in the window, or kDropped.
    constexpr int bin(int64_t id) const {
      return id >= first && id < first + experts ? static_cast<int>(id - first) : kDropped;
    }
  };

  FP8MM_DEVICE static int32_t* integers(const Matrix& vector) { return static_cast<int32_t*>(vector.data); }

  FP8MM_DEVICE int64_t id_of(uint32_t choice) const {
    return flat_ ? load_integer(job_.ids, 0, choice) : load_integer(job_.ids, choice / top_, choice % top_);
  }

  template <class Thread>
  FP8MM_DEVICE void count_choices(const Thread& thread, const Window& window, uint32_t start,
                                  Shared& shared) const {
    constexpr int kInFlight = 8;
    const auto count = [&](uint32_t choice, int64_t id) {
      if (const int bin = window.bin(id); bin != kDropped)
        thread.count((choice < start ? shared.next_row : shared.later)[bin]);
    };
    const uint32_t step = thread.block_threads();
    uint32_t choice = thread.index();
    const auto count_quickly = [&]<class Id>(const Id* ids) {
#pragma unroll 1
      for (; choice < choices_; choice += kInFlight * step) {
        Id loaded[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i)
          loaded[i] =
              choice + i * step < choices_ ? ids[(choice + i * step) * job_.ids.col_stride] : kDropped;
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) count(choice + i * step, loaded[i]);
      }
    };
    if (flat_ && job_.ids.type == FP8MM_INT32) count_quickly(static_cast<const int32_t*>(job_.ids.data));
    if (flat_ && job_.ids.type == FP8MM_INT64) count_quickly(static_cast<const int64_t*>(job_.ids.data));
#pragma unroll 1
    for (; choice < choices_; choice += step) count(choice, id_of(choice));
  }

  // Turns the counts into rows, and writes the sizes. `total` holds the rows of earlier windows, and grows by
  // those of this one.
  template <class Thread>
  FP8MM_DEVICE void find_rows(const Thread& thread, const Window& window, uint32_t& total,
                              Shared& shared) const {
    const int warps = thread.block_threads() / Thread::kLanes;
#pragma unroll 1
    for (int first = 0; first < window.experts; first += thread.block_threads()) {
      const int bin = first + thread.index();
      const bool inside = bin < window.experts;
      const uint32_t size = inside ? shared.next_row[bin] + shared.later[bin] : 0,
                     in_warp = thread.running_sum(size);
      if (const int warp = thread.warp(); thread.lane() == Thread::kLanes - 1) shared.by_warp[warp] = in_warp;
      thread.sync_block();
      const uint32_t of_warp = thread.lane() < warps ? shared.by_warp[thread.lane()] : 0;
      const uint32_t in_block = thread.running_sum(of_warp),
                     before_warp = thread.shuffle(in_block - of_warp, thread.warp());
      if (inside) {
        shared.next_row[bin] += total + before_warp + in_warp - size;
        if (thread.block() == 0) integers(job_.sizes)[window.first + bin] = size;
      }
      total += thread.broadcast(in_block, Thread::kLanes - 1);
      thread.sync_block();
    }
  }

  template <class Thread>
  FP8MM_DEVICE void place_run(const Thread& thread, const Window& window, uint32_t start, uint32_t end,
                              Shared& shared) const {
    const uint32_t step = thread.block_threads(), warp = thread.warp();
#pragma unroll 1
    for (uint32_t first = start; first < end; first += step) {
      const uint32_t choice = first + thread.index();
      const int64_t id = choice < end ? id_of(choice) : kDropped;
      const int bin = window.bin(id);
      // The loop narrows this mask to the lanes that chose the same expert as this one.
      auto same = thread.ballot(bin != kDropped);
      for (int bit = 1; bit < window.experts; bit *= 2) {
        const auto set = thread.ballot(bin & bit);
        same &= bin & bit ? set : ~set;
      }
      const int rank = thread.count_lanes(same & ((decltype(same){1} << thread.lane()) - 1));
      uint32_t row = 0;
#pragma unroll 1
      for (uint32_t turn = 0; turn * Thread::kLanes < step && first + turn * Thread::kLanes < end; ++turn) {
        if (turn == warp && bin != kDropped && rank == 0) {
          row = shared.next_row[bin];
          shared.next_row[bin] = row + thread.count_lanes(same);
        }
        thread.sync_block();
      }
      row = thread.shuffle(row, bin != kDropped ? thread.lowest_lane(same) : 0) + rank;
      if (bin != kDropped) {
        integers(job_.places)[choice] = row;
        integers(job_.sources)[row] = choice / top_;
      } else if (choice < end && (id < 0 || id >= job_.experts)) {
        integers(job_.places)[choice] = kDropped;
      }
    }
  }

  Route job_;
  uint32_t choices_, top_, run_;
  bool flat_;  // Choice i is at i * ids.col_stride.
};

}  // namespace fp8mm::gpu
