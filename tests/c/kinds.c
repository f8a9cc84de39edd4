/* Block scales, batches, groups, 2:4 and selective calls, made with the header's helpers. */
#include "example.h"

static example e;

static void block_scales(void) {
  enum { ACROSS = (K + 127) / 128, DOWN = (N + 31) / 32 };
  float a_scale[M][ACROSS], b_scale[DOWN][ACROSS];
  for (int i = 0; i < M * ACROSS; ++i) a_scale[i / ACROSS][i % ACROSS] = (float)(1 << i % 3);
  for (int i = 0; i < DOWN * ACROSS; ++i) b_scale[i / ACROSS][i % ACROSS] = 1.0f / (float)(1 << i % 4);
  fp8mm_gemm_args args = example_call(&e);
  args.a_scale = fp8mm_block_scale(a_scale, FP8MM_FLOAT32, 1, 128, K);
  args.b_scale = fp8mm_block_scale(b_scale, FP8MM_FLOAT32, 32, 128, K);
  CHECK(fp8mm_gemm(&args) == FP8MM_OK);
  for (int i = 0; i < M * N; ++i) {
    const int row = i / N, col = i % N;
    float sum = e.bias[col];
    for (int k = 0; k < K; ++k) {
      sum += (float)(a_value(row, k) * b_value(col, k)) * a_scale[row][k / 128] * b_scale[col / 32][k / 128];
    }
    CHECK(e.d[row][col] == sum);
  }
}

/* The example's columns as five products that share a, and whose results interleave in d. */
static void batch(void) {
  fp8mm_gemm_args args = example_call(&e);
  args.batch = 5;
  args.n = N / 5;
  args.b.batch_stride = args.n * K;
  args.b_scale.values.batch_stride = args.bias.batch_stride = args.d.batch_stride = args.n;
  CHECK(fp8mm_gemm(&args) == FP8MM_OK && is_right(&e));
}

/* Every group has the same weights, so the rows that are in one get the example's result. */
static void groups(void) {
  int32_t sizes[] = {0, 1, -5, 20, INT32_MAX, 7};
  fp8mm_gemm_args args = example_call(&e);
  args.batch = 6;
  args.group_sizes = fp8mm_vector(sizes, FP8MM_INT32);
  args.a.batch_stride = args.d.batch_stride = INT64_MAX; /* Unused. */
  CHECK(fp8mm_gemm(&args) == FP8MM_OK && is_right(&e));
  const float last = e.d[27][N - 1];
  sizes[4] = 0;
  CHECK(fp8mm_gemm(&args) == FP8MM_OK && e.d[27][N - 1] == last && last != 0);
  for (int i = 28 * N; i < M * N; ++i) CHECK(e.d[i / N][i % N] == 0);
}

static void sparse(void) {
  const float x[6] = {1, -448, 1, 0, 0, 2}, one = 1;
  const uint8_t dense[6] = {0x38, 0x38, 0x38, 0x38, 0x38, 0x48};
  uint8_t values[64], meta[128][16];
  float scale, back[6], d;
  const fp8mm_sparsify_args there = {.struct_size = sizeof there,
                                     .rows = 1,
                                     .cols = 6,
                                     .x = fp8mm_vector(x, FP8MM_FLOAT32),
                                     .values = fp8mm_vector(values, FP8MM_E4M3),
                                     .meta = fp8mm_sparse_meta(meta, 1),
                                     .scale = fp8mm_row_scale(&scale, FP8MM_FLOAT32)};
  CHECK(fp8mm_sparsify(&there) == FP8MM_OK && scale == 1);
  CHECK(memcmp(values, "\x38\xFE\x00\x40\x00", 5) == 0 && values[63] == 0);
  for (int i = 0; i < 128 * 16; ++i) CHECK(meta[i / 16][i % 16] == 0x44);

  meta[0][0] = 0x4D; /* The first group now keeps its columns 1 and 3. */
  const fp8mm_dequantize_args again = {.struct_size = sizeof again,
                                       .rows = 1,
                                       .cols = 6,
                                       .q = there.values,
                                       .scale = there.scale,
                                       .x = fp8mm_vector(back, FP8MM_FLOAT32),
                                       .meta = there.meta};
  const float expected[6] = {0, 1, 0, -448, 0, 2};
  CHECK(fp8mm_dequantize(&again) == FP8MM_OK && memcmp(back, expected, sizeof back) == 0);

  for (int sparse_b = 0; sparse_b < 2; ++sparse_b) {
    fp8mm_gemm_args args = {.struct_size = sizeof args,
                            .m = 1,
                            .n = 1,
                            .k = 6,
                            .a_scale = there.scale,
                            .b_scale = fp8mm_tensor_scale(&one, FP8MM_FLOAT32),
                            .d = fp8mm_vector(&d, FP8MM_FLOAT32)};
    args.a = args.b = fp8mm_vector(dense, FP8MM_E4M3);
    *(sparse_b ? &args.b : &args.a) = there.values;
    *(sparse_b ? &args.b_meta : &args.a_meta) = there.meta;
    d = UNTOUCHED;
    CHECK(fp8mm_gemm(&args) == FP8MM_OK && d == 1 - 448 + 2 * 4);
  }
}

/* Float activations are used as they are, and the NaN of a column that no row needs is never read. */
static void selective(void) {
  const float x[2][3] = {{0.1f, 0, 0}, {0, -0.0f, 3}}, one = 1;
  const uint8_t columns[3][2] = {{0x38, 0x40}, {0x7F, 0x7F}, {0x48, 0xB8}};
  float d[2][2];
  const fp8mm_gemm_args args = {.struct_size = sizeof args,
                                .m = 2,
                                .n = 2,
                                .k = 3,
                                .a = fp8mm_row_major(x, FP8MM_FLOAT32, 3),
                                .b = fp8mm_strided(columns, FP8MM_E4M3, 1, 2),
                                .b_scale = fp8mm_tensor_scale(&one, FP8MM_FLOAT32),
                                .d = fp8mm_row_major(d, FP8MM_FLOAT32, 2),
                                .flags = FP8MM_SELECTIVE};
  CHECK(fp8mm_gemm(&args) == FP8MM_OK);
  CHECK(d[0][0] == 0.1f && d[0][1] == 0.2f && d[1][0] == 12 && d[1][1] == -3);
}

int main(void) {
  block_scales();
  batch();
  groups();
  sparse();
  selective();
  return 0;
}
