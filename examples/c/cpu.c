/* A linear layer on the CPU: the weights are quantised once, and each use is one call from floats. */
#include <fp8mm.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 2, N = 3, K = 4 };

static void check(fp8mm_status status) {
  if (status == FP8MM_OK) return;
  fprintf(stderr, "%s\n", fp8mm_last_error());
  exit(1);
}

int main(void) {
  const float x[M * K] = {1, 2, 4, 8, -1, 0, 0.5f, 2};
  const float w[N * K] = {1, 1, 1, 1, 2, -2, 1, -1, 0, 0, 0, 3};
  uint8_t codes[N * K] = {0};
  float scales[N] = {0}, y[M][N] = {{0}};

  const fp8mm_weight weight = {.values = fp8mm_row_major(codes, FP8MM_E4M3, K),
                               .scale = fp8mm_row_scale(scales, FP8MM_FLOAT32)};
  check(fp8mm_quantize(&(fp8mm_quantize_args){.struct_size = sizeof(fp8mm_quantize_args),
                                              .rows = N,
                                              .cols = K,
                                              .x = fp8mm_row_major(w, FP8MM_FLOAT32, K),
                                              .q = weight.values,
                                              .scale = weight.scale}));

  fp8mm_linear_args args = {.struct_size = sizeof args,
                            .m = M,
                            .n = N,
                            .k = K,
                            .x = fp8mm_row_major(x, FP8MM_FLOAT32, K),
                            .w = weight,
                            .out = fp8mm_row_major(y, FP8MM_FLOAT32, N)};
  /* The library allocates no arrays, so the quantised x goes into the caller's scratch. */
  check(fp8mm_linear_scratch_bytes(&args, &args.scratch_bytes));
  args.scratch = malloc(args.scratch_bytes);
  check(fp8mm_linear(&args));
  free(args.scratch);

  for (int row = 0; row < M; ++row) printf("%.2f %.2f %.2f\n", y[row][0], y[row][1], y[row][2]);
  return 0;
}
