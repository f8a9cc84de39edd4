/* A wrong call gets the right status and a message that names the argument, and writes nothing. */
#include <math.h>

#include "example.h"

#define INVALID FP8MM_INVALID_ARGUMENT

static example e;

#define GEMM(change, status, words)            \
  do {                                         \
    fp8mm_gemm_args args = example_call(&e);   \
    change;                                    \
    REFUSED(fp8mm_gemm(&args), status, words); \
    CHECK(is_untouched(&e));                   \
  } while (0)

static void gemm(void) {
  GEMM(args.m = -1, INVALID, "m is -1");
  GEMM(args.n = INT64_C(1) << 31, INVALID, "n is 2147483648");
  GEMM(args.k = INT64_MIN, INVALID, "k is -9223372036854775808");
  GEMM(args.a.type = FP8MM_FLOAT16, INVALID, "a is float16");
  GEMM(args.b.type = 0, INVALID, "b has the unknown type 0");
  GEMM(args.d.type = FP8MM_E4M3, INVALID, "d is e4m3");
  GEMM(args.bias.type = -7, INVALID, "bias has the unknown type -7");
  GEMM(args.a_scale.values.type = FP8MM_E5M2, INVALID, "a_scale is e5m2");
  GEMM(args.a.reserved = 9, INVALID, "a has 9 in its reserved field");
  GEMM(args.b.data = NULL, INVALID, "b has a NULL pointer");
  GEMM(args.b_scale.values.data = NULL, INVALID, "b_scale has a NULL pointer");
  GEMM(args.d.data = NULL, INVALID, "d has a NULL pointer");
  GEMM((args.device.backend = FP8MM_CUDA, args.d.data = (char*)e.d + 2), INVALID,
       "d has an address of 2 modulo 4");
  GEMM((args.device.backend = FP8MM_CUDA, args.d.type = FP8MM_FLOAT64), INVALID, "or float32 on a GPU");
  GEMM(args.a.row_stride = INT64_MAX, INVALID, "a is [37, 203] with the strides");
  GEMM(args.a.col_stride = INT64_MIN, INVALID, "outside the address space");
  GEMM(args.d.row_stride = INT64_C(1) << 62, INVALID, "outside the address space");
  GEMM(args.a.row_stride = -(INT64_C(1) << 54), INVALID, "outside the address space");
  GEMM(args.a_scale.block_rows = 0, INVALID, "a_scale has blocks of (0, ");
  GEMM(args.b_scale.block_cols = -128, INVALID, "b_scale has blocks of (1, -128)");
  GEMM(args.flags = 1025, FP8MM_UNSUPPORTED, "flags is 1025");
  GEMM(args.max_sms = -2, INVALID, "max_sms is -2");
  GEMM(args.kernel = "quick", INVALID, "kernel is 'quick'");
  GEMM(args.kernel = "", INVALID, "kernel is ''");
  GEMM(args.device.backend = 4, INVALID, "backend is 4");
  GEMM(args.device.index = 1, INVALID, "device is cpu:1");
  int32_t gpus;
  if (fp8mm_device_count(FP8MM_HIP, &gpus) != FP8MM_OK) {
    char reason[1024];
    snprintf(reason, sizeof reason, "%s", fp8mm_last_error());
    GEMM(args.device.backend = FP8MM_HIP, FP8MM_UNSUPPORTED, reason);
  }
  GEMM(args.d.row_stride = N - 1, INVALID, "d overlaps itself");
  GEMM(args.d.col_stride = 0, INVALID, "d overlaps itself");
  GEMM(args.a.data = e.d, INVALID, "d overlaps a;");
  GEMM(args.bias.data = e.d[M - 1], INVALID, "d overlaps bias");
  GEMM(args.b_scale = fp8mm_tensor_scale(&e.d[M - 1][N - 1], FP8MM_FLOAT32), INVALID, "d overlaps b_scale");
  GEMM(args.scratch_bytes = 8, INVALID, "scratch is NULL");
  GEMM((args.scratch = e.d, args.scratch_bytes = 1), INVALID, "scratch overlaps d");
  GEMM((args.scratch = e.b[3], args.scratch_bytes = 1), INVALID, "scratch overlaps b;");
  GEMM((args.scratch = &args, args.scratch_bytes = SIZE_MAX), INVALID, "scratch_bytes is");
}

static uint8_t meta[2][128][16];
static int32_t sizes[2];

static void kinds_of_gemm(void) {
  const fp8mm_matrix sparse = fp8mm_sparse_meta(meta, M), groups = fp8mm_vector(sizes, FP8MM_INT32);
  const fp8mm_scale blocks = fp8mm_block_scale(e.b_scale, FP8MM_FLOAT32, 128, 128, K);
  GEMM(args.b_scale = fp8mm_block_scale(e.d[0] - 1, FP8MM_FLOAT32, 128, 128, K), INVALID,
       "d overlaps b_scale");
  GEMM(args.batch = -1, INVALID, "batch is -1");
  GEMM(args.batch = 2, INVALID, "d overlaps itself: it is [2, 37, 70] with the strides (0, 70, 1)");
  GEMM((args.batch = 2, args.b.batch_stride = INT64_MIN), INVALID, "b is [2, 70, 203] with the strides");
  GEMM((args.batch = 2, args.m = 1, args.d.batch_stride = N, args.bias.batch_stride = N), INVALID,
       "d overlaps bias");
  GEMM(args.group_sizes = groups, INVALID, "batch is 0, but group_sizes is set");
  GEMM((args.batch = 2, args.group_sizes = fp8mm_vector(NULL, FP8MM_INT32)), INVALID,
       "group_sizes has a NULL");
  GEMM((args.batch = 2, args.group_sizes = fp8mm_vector(sizes, FP8MM_FLOAT32)), INVALID, "must be int32");
  GEMM((args.batch = 2, args.group_sizes = fp8mm_vector(e.d, FP8MM_INT32)), INVALID,
       "d overlaps group_sizes");
  GEMM(args.a_meta = args.b_meta = sparse, INVALID, "only one operand may be 2:4 sparse");
  GEMM(args.a_meta.data = meta, INVALID, "a_meta has the unknown type 0, but must be uint8");
  GEMM(args.b_meta = fp8mm_sparse_meta(NULL, N), INVALID, "b_meta has a NULL pointer, but is [2, 128, 16]");
  GEMM(args.a_meta = fp8mm_sparse_meta((char*)e.d - sizeof meta + 1, M), INVALID, "d overlaps a_meta");
  GEMM((args.a_meta = sparse, args.batch = 2), INVALID, "batch is 2, but a call with a 2:4");
  GEMM((args.a_meta = sparse, args.b_scale = blocks), INVALID, "b_scale has blocks of (128, 128), but");
  GEMM(args.flags = FP8MM_SELECTIVE, INVALID, "column_major()");
  GEMM((args.flags = FP8MM_SELECTIVE, args.b_meta = sparse), INVALID, "b_meta is set, but a selective");
  GEMM((args.flags = FP8MM_SELECTIVE, args.batch = 1, args.group_sizes = groups), INVALID,
       "group_sizes is set, but a selective");
  GEMM((args.flags = FP8MM_SELECTIVE, args.b_scale = blocks), INVALID, "but a selective call takes scales");
  GEMM((args.flags = FP8MM_SELECTIVE, args.a_scale = (fp8mm_scale){0}), INVALID,
       "a_scale has blocks of (0, 0)");
}

static float x[2][4], scales[2];
static uint8_t q[2][4];

#define CONVERT(function, change, status, words)                                      \
  do {                                                                                \
    fp8mm_##function##_args args = {.struct_size = sizeof args,                       \
                                    .rows = 2,                                        \
                                    .cols = 4,                                        \
                                    .x = fp8mm_row_major(x, FP8MM_FLOAT32, 4),        \
                                    .q = fp8mm_row_major(q, FP8MM_E4M3, 4),           \
                                    .scale = fp8mm_row_scale(scales, FP8MM_FLOAT32)}; \
    x[0][0] = scales[0] = q[0][0] = 3;                                                \
    change;                                                                           \
    REFUSED(fp8mm_##function(&args), status, words);                                  \
    CHECK(x[0][0] == 3 && scales[0] == 3 && q[0][0] == 3);                            \
  } while (0)

static void quantize_and_dequantize(void) {
  CONVERT(quantize, args.rows = -3, INVALID, "rows is -3");
  CONVERT(quantize, args.x.type = FP8MM_E4M3, INVALID, "x is e4m3");
  CONVERT(quantize, args.scale.values.type = FP8MM_BFLOAT16, INVALID,
          "scale is bfloat16, but must be float32");
  CONVERT(quantize, args.scale.block_cols = 2, INVALID, "scale overlaps itself");
  CONVERT(quantize, args.activation = 8, INVALID, "activation is 8");
  CONVERT(quantize, (args.activation = FP8MM_SWIGLU, args.cols = 1 << 30), INVALID, "2 * cols");
  CONVERT(quantize, args.amax_limit = -0.5, INVALID, "amax_limit is -0.5");
  CONVERT(quantize, args.amax_limit = NAN, INVALID, "amax_limit is nan");
  CONVERT(quantize, args.flags = 4, FP8MM_UNSUPPORTED, "flags is 4");
  CONVERT(quantize, args.flags = FP8MM_FIXED_SCALE | FP8MM_POWER_OF_TWO, INVALID, "power_of_two");
  CONVERT(quantize, (args.flags = FP8MM_FIXED_SCALE, args.amax_limit = 2), INVALID, "amax_limit is 2");
  CONVERT(quantize, args.q.data = x, INVALID, "q overlaps x");
  CONVERT(quantize, args.scale.values.data = x[1], INVALID, "scale overlaps x");
  CONVERT(quantize, args.scale.values.row_stride = 0, INVALID, "scale overlaps itself");
  CONVERT(dequantize, args.cols = INT64_MAX, INVALID, "cols is 9223372036854775807");
  CONVERT(dequantize, args.q.type = FP8MM_FLOAT32, INVALID, "q is float32");
  CONVERT(dequantize, args.scale.values.data = NULL, INVALID, "scale has a NULL pointer");
  CONVERT(dequantize, args.scale.values.data = x, INVALID, "x overlaps scale");
}

static uint8_t values[2][64];

#define SPARSIFY(change, words)                                                    \
  do {                                                                             \
    fp8mm_sparsify_args args = {.struct_size = sizeof args,                        \
                                .rows = 2,                                         \
                                .cols = 4,                                         \
                                .x = fp8mm_row_major(x, FP8MM_FLOAT32, 4),         \
                                .values = fp8mm_row_major(values, FP8MM_E4M3, 64), \
                                .meta = fp8mm_sparse_meta(meta, 2),                \
                                .scale = fp8mm_row_scale(scales, FP8MM_FLOAT32)};  \
    scales[0] = values[0][0] = meta[0][0][0] = 3;                                  \
    change;                                                                        \
    REFUSED(fp8mm_sparsify(&args), INVALID, words);                                \
    CHECK(scales[0] == 3 && values[0][0] == 3 && meta[0][0][0] == 3);              \
  } while (0)

static void sparsify(void) {
  SPARSIFY(args.struct_size = offsetof(fp8mm_sparsify_args, norm) - 1, "sizeof(fp8mm_sparsify_args)");
  SPARSIFY(args.reserved = 1, "reserved");
  SPARSIFY(args.activation = -1, "activation is -1");
  SPARSIFY(args.meta = (fp8mm_matrix){0}, "meta has the unknown type 0");
  SPARSIFY(args.values.row_stride = 2, "values overlaps itself: it is [2, 64]");
  SPARSIFY(args.values.data = meta[0][127], "values overlaps meta");
  SPARSIFY(args.meta.row_stride = 1, "meta overlaps itself");
  SPARSIFY(args.scale = fp8mm_tensor_scale(scales, FP8MM_FLOAT32), "make it with fp8mm_row_scale");
  CONVERT(dequantize, args.meta = fp8mm_sparse_meta(NULL, 2), INVALID, "meta has a NULL pointer");
  CONVERT(dequantize, (args.meta = fp8mm_sparse_meta(meta, 2), args.scale.block_cols = 2), INVALID,
          "but a 2:4 sparse matrix takes scales");
}

static void null_pointers_and_indices(void) {
  const fp8mm_device cpu = {FP8MM_CPU, 0};
  const fp8mm_gemm_args args = example_call(&e);
  fp8mm_kernel_info kernel = {.struct_size = sizeof kernel};
  REFUSED(fp8mm_gemm(NULL), INVALID, "args is NULL");
  REFUSED(fp8mm_quantize(NULL), INVALID, "fp8mm_quantize_args");
  REFUSED(fp8mm_dequantize(NULL), INVALID, "fp8mm_dequantize_args");
  REFUSED(fp8mm_gemm_scratch_bytes(&args, NULL), INVALID, "bytes is NULL");
  REFUSED(fp8mm_gemm_explain(&args, NULL), INVALID, "text is NULL");
  REFUSED(fp8mm_device_count(FP8MM_CPU, NULL), INVALID, "count is NULL");
  REFUSED(fp8mm_get_device_info(cpu, NULL), INVALID, "info is NULL");
  REFUSED(fp8mm_get_kernel_info(cpu, -1, &kernel), INVALID, "index is -1");
  REFUSED(fp8mm_get_kernel_info(cpu, 9999, &kernel), INVALID, "index is 9999");
  REFUSED(fp8mm_preload((fp8mm_device){-1, 0}), INVALID, "backend is -1");
}

int main(void) {
  gemm();
  kinds_of_gemm();
  quantize_and_dequantize();
  sparsify();
  null_pointers_and_indices();
  return 0;
}
