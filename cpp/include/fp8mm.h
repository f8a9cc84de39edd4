/* fp8mm: the FP8 matrix multiply that any program can call.
 *
 * fp8mm_linear, fp8mm_feed_forward and fp8mm_moe run a model's layers from floats. fp8mm_gemm is the bare
 * product, and fp8mm_quantize makes the weights for all of them.
 *
 * Memory   Every pointer stays the caller's, and must be usable on the call's device.
 * Streams  On a GPU a call only enqueues work on its stream. It allocates nothing, leaves the current device
 *          as it was, and may be captured into a graph. On the CPU, and on SYCL with no queue, a call
 *          returns when its work is done.
 * Errors   A call that returns FP8MM_INVALID_ARGUMENT or FP8MM_UNSUPPORTED has written nothing.
 *          fp8mm_last_error() then names the argument, its value and how to fix the call.
 * Threads  Every function may be called from many threads at once and, on the CPU, after fork().
 * Growth   A struct that starts with struct_size only ever grows at its end; set that field to its sizeof.
 *          An option left zero has its default. The structs without that field never change.
 */
#ifndef FP8MM_H
#define FP8MM_H

#include <stddef.h>
#include <stdint.h>

/* This header's version, and the same as one number for #if. */
#define FP8MM_VERSION_MAJOR 0
#define FP8MM_VERSION_MINOR 2
#define FP8MM_VERSION_PATCH 0
#define FP8MM_VERSION_NUMBER (FP8MM_VERSION_MAJOR * 10000 + FP8MM_VERSION_MINOR * 100 + FP8MM_VERSION_PATCH)

#if defined(__GNUC__)
#define FP8MM_API __attribute__((visibility("default")))
#else
#define FP8MM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ---- */

typedef int32_t fp8mm_status;
enum {
  FP8MM_OK = 0,
  FP8MM_INVALID_ARGUMENT = 1, /* The call is wrong. */
  FP8MM_UNSUPPORTED = 2,      /* The call is valid, but this build or device can't do it. */
  FP8MM_DEVICE_ERROR = 3,     /* The device or its driver failed. */
  FP8MM_OUT_OF_MEMORY = 4     /* The host ran out of memory. */
};

/* The message of this thread's latest failed call, or "". Valid until the thread's next call. */
FP8MM_API const char* fp8mm_last_error(void);

/* The library's version, as "major.minor.patch". */
FP8MM_API const char* fp8mm_version(void);

/* ---- Devices ---- */

typedef int32_t fp8mm_backend;
enum { FP8MM_CPU = 0, FP8MM_CUDA = 1, FP8MM_HIP = 2, FP8MM_SYCL = 3 };

/* A device whose fields are all zero is the CPU. */
typedef struct fp8mm_device {
  fp8mm_backend backend;
  int32_t index;
} fp8mm_device;

/* Counts a back end's devices, opening its plug-in on first use. If the plug-in, the driver or every device
 * is missing, *count is 0, the status is FP8MM_UNSUPPORTED and fp8mm_last_error() says which. */
FP8MM_API fp8mm_status fp8mm_device_count(fp8mm_backend backend, int32_t* count);

/* The strings in the two info structs live as long as the library. */
typedef struct fp8mm_device_info {
  size_t struct_size;
  const char* name;         /* "NVIDIA H100 80GB HBM3" */
  const char* architecture; /* "sm90", or the CPU instruction set in use, such as "avx2" */
  int64_t cache_bytes;      /* The last-level cache. */
  int32_t units;            /* A GPU's multiprocessors, or the CPU threads in use. */
  int32_t kernel_count;     /* The GEMM kernels that this device can run. */
} fp8mm_device_info;

/* Describes a device. Set info->struct_size first. */
FP8MM_API fp8mm_status fp8mm_get_device_info(fp8mm_device device, fp8mm_device_info* info);

typedef struct fp8mm_kernel_info {
  size_t struct_size;
  const char* name;      /* Names may change between releases. */
  const char* schedules; /* Its ways to spread tiles over the device, space-separated; "" if it has one. */
  int32_t tile_m, tile_n, tile_k;
  int32_t needs_fast_accum; /* 1 if it runs only with FP8MM_FAST_ACCUM. */
} fp8mm_kernel_info;

/* Describes GEMM kernel `index`, from 0 to kernel_count - 1. */
FP8MM_API fp8mm_status fp8mm_get_kernel_info(fp8mm_device device, int32_t index, fp8mm_kernel_info* info);

/* Loads every kernel of the device. A kernel's first use may otherwise load code, which can synchronise the
 * device. After fp8mm_preload, no call loads code. */
FP8MM_API fp8mm_status fp8mm_preload(fp8mm_device device);

/* An engine's own threads, for work on the CPU. */
typedef struct fp8mm_thread_pool {
  size_t struct_size;
  /* Calls task(argument) `count` times, at once on different threads if it can, and returns when all have
   * returned. No task waits for another, so they may also run in turn. `count` is from 2 to `threads`. */
  void (*run)(void* context, int32_t count, void (*task)(void* argument), void* argument);
  void* context;
  int32_t threads;  /* At least 1. */
  int32_t reserved; /* Zero. */
} fp8mm_thread_pool;

/* From now on, this thread's calls on the CPU run on `pool` and start none of the library's threads. The
 * struct is copied. NULL returns to the library's threads. Results are the same either way. */
FP8MM_API fp8mm_status fp8mm_use_thread_pool(const fp8mm_thread_pool* pool);

/* ---- Matrices and scales ---- */

typedef int32_t fp8mm_type;
enum {
  FP8MM_E4M3 = 1, /* The four FP8 formats. */
  FP8MM_E5M2 = 2,
  FP8MM_E4M3FNUZ = 3,
  FP8MM_E5M2FNUZ = 4,
  FP8MM_BFLOAT16 = 5, /* The three float types. */
  FP8MM_FLOAT16 = 6,
  FP8MM_FLOAT32 = 7,
  FP8MM_UINT8 = 8, /* 2:4 metadata. */
  FP8MM_INT32 = 9, /* Group sizes and expert ids. */
  FP8MM_INT64 = 10,
  FP8MM_FLOAT64 = 11, /* On the CPU, a fourth float type. It is rounded to float32 as it is read. */
  FP8MM_E8M0 = 12     /* For scales that are inputs. A byte means 2^(byte - 127), and 255 is NaN. */
};

/* Element (row, col) is at data + row * row_stride + col * col_stride, counted in elements. The call gives
 * the shape. Strides are used as given, and those of an input may be zero or negative. An output may overlap
 * neither itself nor an input. On a GPU, `data` must be aligned to its element's size. It may be NULL if the
 * matrix is empty. An optional array is absent when all its fields are zero. If it has a type, it is present
 * and needs its pointer. */
typedef struct fp8mm_matrix {
  void* data;
  fp8mm_type type;
  int32_t reserved; /* Zero. */
  int64_t row_stride;
  int64_t col_stride;
  int64_t batch_stride; /* From one matrix of a batch to the next; unused by a call on single matrices. */
} fp8mm_matrix;

/* A block size that spans its whole dimension. */
enum { FP8MM_WHOLE = 0x7FFFFFFF };

/* Element (row, col) of a scaled matrix is multiplied by values(row / block_rows, col / block_cols), of a
 * float type or e8m0. Row scales have the block (1, FP8MM_WHOLE), and a tensor scale has the block
 * (FP8MM_WHOLE, FP8MM_WHOLE). The last blocks may be partial. */
typedef struct fp8mm_scale {
  fp8mm_matrix values;
  int32_t block_rows;
  int32_t block_cols;
} fp8mm_scale;

/* A matrix with any strides, counted in elements. */
static inline fp8mm_matrix fp8mm_strided(const void* data, fp8mm_type type, int64_t row_stride,
                                         int64_t col_stride) {
  fp8mm_matrix matrix = {(void*)(uintptr_t)data, type, 0, row_stride, col_stride, 0};
  return matrix;
}

/* Contiguous rows that start `row_stride` elements apart. */
static inline fp8mm_matrix fp8mm_row_major(const void* data, fp8mm_type type, int64_t row_stride) {
  return fp8mm_strided(data, type, row_stride, 1);
}

/* One contiguous row, such as a bias. */
static inline fp8mm_matrix fp8mm_vector(const void* data, fp8mm_type type) {
  return fp8mm_strided(data, type, 0, 1);
}

/* One scale for each row, contiguous. */
static inline fp8mm_scale fp8mm_row_scale(const void* data, fp8mm_type type) {
  fp8mm_scale scale = {fp8mm_strided(data, type, 1, 0), 1, FP8MM_WHOLE};
  return scale;
}

/* One scale for the whole matrix. */
static inline fp8mm_scale fp8mm_tensor_scale(const void* data, fp8mm_type type) {
  fp8mm_scale scale = {fp8mm_strided(data, type, 0, 0), FP8MM_WHOLE, FP8MM_WHOLE};
  return scale;
}

/* One scale for each block, contiguous, for a matrix of `cols` columns. */
static inline fp8mm_scale fp8mm_block_scale(const void* data, fp8mm_type type, int32_t block_rows,
                                            int32_t block_cols, int64_t cols) {
  int64_t across = block_cols > 0 ? (cols + block_cols - 1) / block_cols : 0;
  fp8mm_scale scale = {fp8mm_row_major(data, type, across), block_rows, block_cols};
  return scale;
}

/* ---- 2:4 sparsity ---- */

/* A [rows, cols] matrix that keeps two of every four neighbours in a row is stored as two arrays. With R and
 * C the rows and columns rounded up to a multiple of FP8MM_SPARSE_PADDING, they are:
 *
 *     values  FP8 [rows, C / 2]: the kept elements, in order.
 *     meta    FP8MM_UINT8 [C / 128, R, 16]: a batch of matrices.
 *
 * Group g, the four columns from 4g on, has the nibble i0 | i1 << 2, where i0 < i1 say which are kept. The
 * nibble is in byte (g / 32, row, g % 32 / 2) of meta, in the low half if g is even. Padding counts as zeros,
 * so its nibbles are 0x4. A nibble without i0 < i1 gives an unspecified result, but never an access out of
 * bounds. */
enum { FP8MM_SPARSE_FORMAT_VERSION = 1, FP8MM_SPARSE_PADDING = 128 };

/* The contiguous metadata of a matrix of `rows` rows. */
static inline fp8mm_matrix fp8mm_sparse_meta(const void* data, int64_t rows) {
  fp8mm_matrix meta = fp8mm_row_major(data, FP8MM_UINT8, 16);
  meta.batch_stride = (rows + FP8MM_SPARSE_PADDING - 1) / FP8MM_SPARSE_PADDING * FP8MM_SPARSE_PADDING * 16;
  return meta;
}

/* ---- GEMM ---- */

/* The flags of a product. */
enum {
  /* Allows sums to stay in the tensor cores, which on Hopper and Ada keep fewer bits than float32. Without
   * it, partial sums move to float32 at least every 128 products. */
  FP8MM_FAST_ACCUM = 1,
  /* A row of d gets the same bits whatever m and the other rows of a are. */
  FP8MM_BATCH_INVARIANT = 2,
  /* Promises that no work in flight writes b, so that b may be loaded before the previous kernel ends. */
  FP8MM_CONSTANT_WEIGHTS = 4,
  /* For decoding with activations that are mostly zero: reads only the columns of b where some row of a is
   * not zero, so a NaN of b counts only there. b must be column-major (row_stride 1). a may be of a float
   * type, and then needs no a_scale. Scales cover rows or the tensor. The call can have no batch and no
   * 2:4 operand. */
  FP8MM_SELECTIVE = 8,
  /* With group_sizes: the operands are a batch, and size g counts the rows of matrix g that are in use. The
   * other rows of the output stay as they were. */
  FP8MM_MASKED_GROUPS = 16,
  /* With FP8MM_MASKED_GROUPS: the output's rows that are not in use become zero. */
  FP8MM_ZERO_MASKED_ROWS = 32,
  /* For fp8mm_feed_forward: allows it to keep only two of every four hidden values or, if `down` is
   * column-major, to skip the weights of the hidden values that are zero. */
  FP8MM_SPARSE_HIDDEN = 64
};

typedef struct fp8mm_gemm_args {
  size_t struct_size;
  fp8mm_device device;
  void* stream;    /* A GPU's cudaStream_t, hipStream_t or sycl::queue*; NULL is the default. */
  int64_t m, n, k; /* Each from 0 to 2^31 - 1. */
  fp8mm_matrix a;  /* [m, k], FP8: the activations. */
  fp8mm_matrix b;  /* [n, k], FP8: the weights. */
  fp8mm_scale a_scale;
  fp8mm_scale b_scale;
  fp8mm_matrix bias; /* [1, n], float, optional; fp8mm_gemm also takes NULL data as none. */
  fp8mm_matrix d;    /* [m, n], float: the output. */
  uint32_t flags;    /* Any of the flags above but FP8MM_SPARSE_HIDDEN. */
  int32_t max_sms;   /* Uses at most this many GPU multiprocessors; 0 is all. The CPU ignores it. */
  /* Forces a kernel, as "name" or "name/schedule"; NULL lets the library choose. A kernel that can't take the
   * call gives FP8MM_UNSUPPORTED. */
  const char* kernel;
  void* scratch; /* Optional device memory, of any alignment: see fp8mm_gemm_scratch_bytes. */
  size_t scratch_bytes;
  /* Multiplies this many pairs of matrices at once; 0 is a single pair. Every matrix, scale and bias steps by
   * its batch_stride. */
  int64_t batch;
  /* FP8MM_INT32 or FP8MM_INT64 [1, batch], in the device's memory; optional. With it, a, a_scale and d are
   * single matrices whose rows form consecutive groups of these sizes, and group g is multiplied by matrix g
   * of b, b_scale and bias. Rows past the last group become zero. A negative size counts as 0, and groups end
   * at row m. */
  fp8mm_matrix group_sizes;
  /* Optional 2:4 metadata, for a or for b but not both. That operand's matrix then holds the kept values, and
   * k is the dense width. Scales must cover rows or the tensor, and there is no batch. A NaN or an infinity
   * of the other operand may or may not count where it meets an element that was dropped. */
  fp8mm_matrix a_meta;
  fp8mm_matrix b_meta;
} fp8mm_gemm_args;

/* d = fma(sum * a_scale, b_scale, bias) in float32, rounded once to d's type. Scales that change along k are
 * applied to float32 partial sums instead, and with k = 0 no scale counts. The result is deterministic. */
FP8MM_API fp8mm_status fp8mm_gemm(const fp8mm_gemm_args* args);

/* The scratch memory that the fastest kernel for this call needs; usually 0. With less, the call still works,
 * by a slower kernel. This function and fp8mm_gemm_explain are queries: they read no array and ignore the
 * scratch fields. In a query, an array's pointer counts only for its alignment, and NULL stands for a
 * well-aligned array. So an optional array, even the bias, is present if it has a type. */
FP8MM_API fp8mm_status fp8mm_gemm_scratch_bytes(const fp8mm_gemm_args* args, size_t* bytes);

/* Says which kernel the call takes if it gets all the scratch it needs, and why. The first line is a value
 * for `kernel`; the rest is for people. *text is valid until the thread's next call. */
FP8MM_API fp8mm_status fp8mm_gemm_explain(const fp8mm_gemm_args* args, const char** text);

/* ---- Quantising ---- */

/* A gated activation halves a row's width: the row's first half holds the gates, and its second the ups. */
typedef int32_t fp8mm_activation;
enum {
  FP8MM_NO_ACTIVATION = 0,
  FP8MM_RELU = 1,
  FP8MM_RELU2 = 2,  /* relu(x) squared */
  FP8MM_SWIGLU = 3, /* Gated: silu(gate) * up */
  FP8MM_SILU = 4,
  FP8MM_GELU = 5,
  FP8MM_GELU_TANH = 6,
  FP8MM_GEGLU = 7 /* Gated: gelu_tanh(gate) * up */
};

enum { FP8MM_NO_NORM = 0, FP8MM_RMS_NORM = 1 };

/* x * rsqrt(mean(x^2) + eps) * weight along each row, in float32. An x can have a norm or an activation, but
 * not both. */
typedef struct fp8mm_norm {
  int32_t kind; /* FP8MM_NO_NORM or FP8MM_RMS_NORM. */
  float eps;
  fp8mm_matrix weight; /* [1, the columns of x], float; optional. */
} fp8mm_norm;

/* The flags of quantising. */
enum {
  FP8MM_FIXED_SCALE = 1,  /* `scale` is an input. It excludes FP8MM_POWER_OF_TWO and amax_limit. */
  FP8MM_POWER_OF_TWO = 2, /* Rounds each scale up to a power of two. */
  /* For an fp8mm_weight: a float input is not quantised, only rounded to its own type. */
  FP8MM_WEIGHT_ONLY = 4
};

typedef struct fp8mm_quantize_args {
  size_t struct_size;
  fp8mm_device device;
  void* stream;
  int64_t rows, cols;
  fp8mm_matrix x;    /* [rows, cols], or [rows, 2 * cols] under a gated activation; float. */
  fp8mm_matrix q;    /* [rows, cols], FP8: an output. */
  fp8mm_scale scale; /* A float32 output; with FP8MM_FIXED_SCALE, an input of any scale type. */
  uint32_t flags;    /* FP8MM_FIXED_SCALE, FP8MM_POWER_OF_TWO or 0. */
  fp8mm_activation activation;
  double amax_limit; /* Bounds each block's largest magnitude, after rounding to float32; 0 is no bound. */
  fp8mm_norm norm;
  /* The rest is optional, and for training. `transposed` is a second output, [cols, rows] in the format of q,
   * that holds the transpose of y (see fp8mm_quantize) under scales of its own. Both scales then have the
   * same blocks, which are rows, 1x128 or 128x128, and are not fixed. There is no norm, and no activation but
   * FP8MM_SWIGLU. */
  fp8mm_matrix transposed;
  fp8mm_scale transposed_scale;
  /* With `transposed` and FP8MM_SWIGLU: the gradient of swiglu(x), [rows, cols / 2], float. x is then
   * [rows, cols], and y is the gradient of x. */
  fp8mm_matrix gradient;
} fp8mm_quantize_args;

/* In float32, with y = activation(x) or norm(x), and amax the largest finite magnitude of y in a block:
 *     scale = max(min(amax, amax_limit) / the format's largest value, 2^-126)
 *     q     = y / scale, rounded to nearest even and saturated; NaN where y is not finite
 * Every back end writes the same bytes, unless there is a norm, a gradient, or one of FP8MM_SILU,
 * FP8MM_GELU, FP8MM_GELU_TANH and FP8MM_GEGLU. */
FP8MM_API fp8mm_status fp8mm_quantize(const fp8mm_quantize_args* args);

typedef struct fp8mm_sparsify_args {
  size_t struct_size;
  fp8mm_device device;
  void* stream;
  int64_t rows, cols;
  fp8mm_matrix x;      /* As for fp8mm_quantize. */
  fp8mm_matrix values; /* `values`, `meta` and `scale` are outputs. The 2:4 padding is written too. */
  fp8mm_matrix meta;
  fp8mm_scale scale; /* float32, one for each row. */
  fp8mm_activation activation;
  int32_t reserved; /* Zero. */
  fp8mm_norm norm;
} fp8mm_sparsify_args;

/* With y as in fp8mm_quantize, keeps the two largest magnitudes of every four neighbours in a row of y,
 * compared in float32. Ties go to the lower index, and values that are not finite tie above all others. The
 * kept values are then quantised as by fp8mm_quantize, with a scale for each row. */
FP8MM_API fp8mm_status fp8mm_sparsify(const fp8mm_sparsify_args* args);

typedef struct fp8mm_dequantize_args {
  size_t struct_size;
  fp8mm_device device;
  void* stream;
  int64_t rows, cols;
  fp8mm_matrix q; /* [rows, cols], FP8. */
  fp8mm_scale scale;
  fp8mm_matrix x;    /* [rows, cols], float: the output. */
  fp8mm_matrix meta; /* Optional. With it, q holds 2:4 values, and scales cover rows or the tensor. */
} fp8mm_dequantize_args;

/* x = q * scale in float32, rounded to x's type. */
FP8MM_API fp8mm_status fp8mm_dequantize(const fp8mm_dequantize_args* args);

/* ---- Layers ---- */

/* A layer's weights, and how the layer quantises a float input. The input becomes e4m3, or e4m3fnuz if the
 * weights have a fnuz format. It gets a scale for each row or, if `scale` has blocks of columns, for each row
 * and such block. In a batch or a stack of experts, `values`, `scale` and `bias` step by their
 * batch_stride. */
typedef struct fp8mm_weight {
  fp8mm_matrix values; /* [outputs, inputs], FP8. */
  fp8mm_scale scale;
  fp8mm_matrix bias;        /* [1, outputs], float; optional. */
  fp8mm_matrix meta;        /* Optional: with it, the weights are 2:4. */
  fp8mm_matrix input_scale; /* [1, 1]; optional: one fixed scale for the input. */
  double input_amax_limit;  /* As amax_limit of fp8mm_quantize. */
  uint32_t input_flags;     /* 0, FP8MM_POWER_OF_TWO, or FP8MM_WEIGHT_ONLY, which overrides all input_*. */
  int32_t reserved;         /* Zero. */
} fp8mm_weight;

/* A field that is also in fp8mm_gemm_args means the same here. */
typedef struct fp8mm_linear_args {
  size_t struct_size;
  fp8mm_device device;
  void* stream;
  int64_t m, n, k; /* w is [n, k]. */
  /* [m, k], or [m, 2 * k] under a gated `activation`. It is float, or FP8 with x_scale. An FP8 x takes no
   * norm or activation. */
  fp8mm_matrix x;
  fp8mm_scale x_scale;
  fp8mm_matrix x_meta; /* Optional: with it, an FP8 x is 2:4. */
  fp8mm_weight w;
  /* [m, n], or [m, n / 2] under a gated output_activation, whose gates are the first rows of w. A float `out`
   * may be the very same array as x, the residual or both. Without group_sizes it may also be FP8, and then
   * saturates. */
  fp8mm_matrix out;
  fp8mm_matrix residual; /* Of the shape of `out`, float; optional, and not with group_sizes. */
  fp8mm_norm norm;
  fp8mm_activation activation, output_activation;
  uint32_t flags;
  int32_t max_sms;
  const char* kernel;
  void* scratch; /* See fp8mm_linear_scratch_bytes. */
  size_t scratch_bytes;
  int64_t batch;
  fp8mm_matrix group_sizes;
  fp8mm_matrix out_factor; /* [1, 1], float32; optional. It multiplies an FP8 `out` before that is rounded. */
} fp8mm_linear_args;

/* out = output_activation(prepared(x) * w^T + bias) + residual in float32, rounded once. prepared(x) applies
 * the norm or the activation, and then quantises. */
FP8MM_API fp8mm_status fp8mm_linear(const fp8mm_linear_args* args);

/* The scratch that the call needs to run fastest, in the device's memory. It holds the quantised x, among
 * other things. With less, the call runs slower or, if it can't run at all, returns FP8MM_UNSUPPORTED with a
 * message that gives the bytes. This function and fp8mm_linear_explain are queries like those of fp8mm_gemm.
 * If x and `out` are both NULL, the answer allows for their being one array. */
FP8MM_API fp8mm_status fp8mm_linear_scratch_bytes(const fp8mm_linear_args* args, size_t* bytes);
FP8MM_API fp8mm_status fp8mm_linear_explain(const fp8mm_linear_args* args, const char** text);

/* A field that is also in fp8mm_linear_args means the same here. */
typedef struct fp8mm_feed_forward_args {
  size_t struct_size;
  fp8mm_device device;
  void* stream;
  int64_t m, n, k, hidden;
  fp8mm_matrix x;    /* [m, k], float. */
  fp8mm_weight up;   /* [hidden, k], or [2 * hidden, k] under a gated activation. */
  fp8mm_weight down; /* [n, hidden]. */
  fp8mm_matrix out;  /* [m, n]. */
  fp8mm_matrix residual;
  fp8mm_norm norm;
  fp8mm_activation activation;
  uint32_t flags;
  int32_t max_sms;
  int32_t reserved;   /* Zero. */
  const char* kernel; /* One name for both products, or two with a comma between them. */
  void* scratch;
  size_t scratch_bytes;
  /* The rest is for fp8mm_moe, and zero otherwise. `up` and `down` are stacks of `experts` dense matrices. */
  int64_t experts, top;
  fp8mm_matrix expert_ids;     /* [m, top], FP8MM_INT32 or FP8MM_INT64, in the device's memory. */
  fp8mm_matrix expert_weights; /* [m, top], float. */
} fp8mm_feed_forward_args;

/* out = down(activation(up(norm(x)))) + residual. The library chooses how to store the hidden values. They
 * are never less precise than e4m3 with row scales, unless the input fields of `down` or FP8MM_SPARSE_HIDDEN
 * ask for that. The two queries work like those of fp8mm_linear. */
FP8MM_API fp8mm_status fp8mm_feed_forward(const fp8mm_feed_forward_args* args);
FP8MM_API fp8mm_status fp8mm_feed_forward_scratch_bytes(const fp8mm_feed_forward_args* args, size_t* bytes);
FP8MM_API fp8mm_status fp8mm_feed_forward_explain(const fp8mm_feed_forward_args* args, const char** text);

/* A mixture of experts. Each row of `out` is the sum of its experts' feed-forward blocks, each times its
 * weight and added in the order given, plus the residual. An id outside [0, experts) adds nothing. m * top
 * must be below 2^31. */
FP8MM_API fp8mm_status fp8mm_moe(const fp8mm_feed_forward_args* args);
FP8MM_API fp8mm_status fp8mm_moe_scratch_bytes(const fp8mm_feed_forward_args* args, size_t* bytes);
FP8MM_API fp8mm_status fp8mm_moe_explain(const fp8mm_feed_forward_args* args, const char** text);

#ifdef __cplusplus
}
#endif

#endif /* FP8MM_H */
