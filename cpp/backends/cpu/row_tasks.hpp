// Spreads work that costs about the same for every element over the threads.
#pragma once

#include "backends/cpu/staging.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace fp8mm::cpu {

inline constexpr int64_t kElementsPerTask = 32 * 1024;

// Calls body(row, col) for each cell of a grid, where each call handles about `elements` elements. Each
// thread calls its own copy of `body`.
template <class Body>
void for_each_cell(int64_t rows, int64_t cols, int64_t elements, int threads, Body body) {
  constexpr double kNanosecondsPerElement = 0.4;
  elements = std::max<int64_t>(elements, kStep);
  const int64_t count = rows * cols;
  const int64_t per_task = divide_up(kElementsPerTask, elements), task_count = divide_up(count, per_task);
  Tasks tasks(task_count);
  const int useful = static_cast<int>(std::min<int64_t>(threads, task_count));
  run_on_threads(threads_for(kNanosecondsPerElement * count * elements, useful), [&] {
    Body own = body;
    for (int64_t task; tasks.take(task);) {
      int64_t row = task * per_task / cols, col = task * per_task % cols;
      for (int64_t left = per_task; left > 0 && row < rows; --left) {
        own(row, col);
        if (++col == cols) col = 0, ++row;
      }
    }
  });
}

// Calls body(row, piece) for pieces of at most kPiece columns that cover the rectangle.
template <class Body>
void for_each_piece(Range rows, Range cols, int threads, Body body) {
  for_each_cell(
      rows.count, divide_up(cols.count, kPiece), std::min(cols.count, kPiece), threads,
      [=](int64_t row, int64_t piece) mutable { body(rows.first + row, nth_part(cols, piece, kPiece)); });
}

}  // namespace fp8mm::cpu
