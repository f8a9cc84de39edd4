/* A small product with a known answer, and checks that end the program when they fail. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <fp8mm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                  \
  do {                                                                                                    \
    if (!(condition)) {                                                                                   \
      fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, fp8mm_last_error()); \
      exit(1);                                                                                            \
    }                                                                                                     \
  } while (0)

#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(fp8mm_last_error(), words))

enum { M = 37, N = 70, K = 203, UNTOUCHED = -12345 };

typedef struct example {
  uint8_t a[M][K], b[N][K];
  float a_scale[M], b_scale[N], bias[N];
  float d[M][N];
} example;

static inline int a_value(int row, int col) { return (row * 5 + col * 3) % 7 - 3; }
static inline int b_value(int row, int col) { return (row * row + col * 2) % 9 - 4; }

static inline uint8_t e4m3_of(int value) {
  static const uint8_t magnitudes[] = {0x00, 0x38, 0x40, 0x44, 0x48};
  return (uint8_t)(magnitudes[abs(value)] | (value < 0 ? 0x80 : 0));
}

/* Fills the arrays, and returns the call that multiplies them. */
static inline fp8mm_gemm_args example_call(example* e) {
  for (int row = 0; row < M; ++row) {
    for (int col = 0; col < K; ++col) e->a[row][col] = e4m3_of(a_value(row, col));
    for (int col = 0; col < N; ++col) e->d[row][col] = UNTOUCHED;
    e->a_scale[row] = (float)(1 << row % 3);
  }
  for (int row = 0; row < N; ++row) {
    for (int col = 0; col < K; ++col) e->b[row][col] = e4m3_of(b_value(row, col));
    e->b_scale[row] = 1.0f / (float)(1 << row % 4);
    e->bias[row] = (float)row;
  }
  return (fp8mm_gemm_args){.struct_size = sizeof(fp8mm_gemm_args),
                           .m = M,
                           .n = N,
                           .k = K,
                           .a = fp8mm_row_major(e->a, FP8MM_E4M3, K),
                           .b = fp8mm_row_major(e->b, FP8MM_E4M3, K),
                           .a_scale = fp8mm_row_scale(e->a_scale, FP8MM_FLOAT32),
                           .b_scale = fp8mm_row_scale(e->b_scale, FP8MM_FLOAT32),
                           .bias = fp8mm_vector(e->bias, FP8MM_FLOAT32),
                           .d = fp8mm_row_major(e->d, FP8MM_FLOAT32, N)};
}

/* Small integers and powers of two make every step exact. */
static inline int is_right(const example* e) {
  for (int row = 0; row < M; ++row) {
    for (int col = 0; col < N; ++col) {
      int sum = 0;
      for (int i = 0; i < K; ++i) sum += a_value(row, i) * b_value(col, i);
      if (e->d[row][col] != (float)sum * e->a_scale[row] * e->b_scale[col] + e->bias[col]) return 0;
    }
  }
  return 1;
}

static inline int is_untouched(const example* e) {
  for (int row = 0; row < M; ++row) {
    for (int col = 0; col < N; ++col) {
      if (e->d[row][col] != UNTOUCHED) return 0;
    }
  }
  return 1;
}

#endif
