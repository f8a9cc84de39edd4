/* Calls on an engine's own threads, with a mixture of experts at one token as the work. */
#define _DEFAULT_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <sys/mman.h>

#include "example.h"

enum { THREADS = 8, EXPERTS = 64, TOP = 2, WIDTH = 4096, HIDDEN = 1024 };

typedef struct engine {
  int in_turn; /* Runs the tasks on the calling thread. */
  int runs, full_runs;
  void (*task)(void*);
  void* argument;
} engine;

static void* serve(void* context) {
  const engine* e = context;
  fesetround(FE_UPWARD);
  e->task(e->argument);
  CHECK(fegetround() == FE_UPWARD);
  fesetround(FE_TONEAREST);
  return NULL;
}

static void run(void* context, int32_t count, void (*task)(void*), void* argument) {
  engine* e = context;
  pthread_t threads[THREADS];
  CHECK(count >= 2 && count <= THREADS);
  e->task = task, e->argument = argument;
  e->runs += 1, e->full_runs += count == THREADS;
  for (int i = 0; i < count; ++i)
    CHECK(e->in_turn ? !serve(e) : !pthread_create(&threads[i], NULL, serve, e));
  for (int i = 0; i < count && !e->in_turn; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
}

static int count_threads(void) {
  DIR* folder = opendir("/proc/self/task");
  int count = 0;
  CHECK(folder);
  for (const struct dirent* entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

static const int32_t ids[TOP] = {41, 7};

/* Only the chosen experts are mapped, so reading any other ends the program. */
static fp8mm_weight stack_of_experts(int rows, int cols) {
  static const float scale = 0.013f;
  const size_t bytes = (size_t)rows * cols;
  uint8_t* codes = mmap(NULL, EXPERTS * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(codes != MAP_FAILED);
  for (int rank = 0; rank < TOP; ++rank) {
    uint8_t* expert = codes + ids[rank] * bytes;
    CHECK(mprotect(expert, bytes, PROT_READ | PROT_WRITE) == 0);
    for (size_t i = 0; i < bytes; ++i) expert[i] = e4m3_of(b_value((int)(i / cols) + rank, (int)(i % cols)));
  }
  fp8mm_weight stack = {.values = fp8mm_row_major(codes, FP8MM_E4M3, cols),
                        .scale = fp8mm_tensor_scale(&scale, FP8MM_FLOAT32)};
  stack.values.batch_stride = (int64_t)bytes;
  return stack;
}

static float x[WIDTH], y[WIDTH], expected[WIDTH];

static fp8mm_feed_forward_args one_token(void) {
  static const float weights[TOP] = {0.7f, 0.3f};
  for (int i = 0; i < WIDTH; ++i) x[i] = (float)(i % 9) / 7;
  fp8mm_feed_forward_args args = {.struct_size = sizeof args,
                                  .m = 1,
                                  .n = WIDTH,
                                  .k = WIDTH,
                                  .hidden = HIDDEN,
                                  .x = fp8mm_row_major(x, FP8MM_FLOAT32, WIDTH),
                                  .up = stack_of_experts(2 * HIDDEN, WIDTH),
                                  .down = stack_of_experts(WIDTH, HIDDEN),
                                  .out = fp8mm_row_major(y, FP8MM_FLOAT32, WIDTH),
                                  .activation = FP8MM_SWIGLU,
                                  .experts = EXPERTS,
                                  .top = TOP,
                                  .expert_ids = fp8mm_row_major(ids, FP8MM_INT32, TOP),
                                  .expert_weights = fp8mm_row_major(weights, FP8MM_FLOAT32, TOP)};
  CHECK(fp8mm_moe_scratch_bytes(&args, &args.scratch_bytes) == FP8MM_OK);
  CHECK((args.scratch = malloc(args.scratch_bytes)));
  return args;
}

static int gives_expected(const fp8mm_feed_forward_args* args) {
  memset(y, 0, sizeof y);
  return fp8mm_moe(args) == FP8MM_OK && memcmp(y, expected, sizeof y) == 0;
}

static void* call_without_a_pool(void* args) {
  CHECK(gives_expected(args));
  return NULL;
}

int main(void) {
  CHECK(setenv("FP8MM_NUM_THREADS", "3", 1) == 0);
  fp8mm_feed_forward_args args = one_token();
  engine e = {.in_turn = 1};
  fp8mm_thread_pool pool = {.struct_size = sizeof pool, .run = run, .context = &e, .threads = 1};
  CHECK(fp8mm_use_thread_pool(&pool) == FP8MM_OK && fp8mm_moe(&args) == FP8MM_OK);
  CHECK(e.runs == 0 && y[0] != 0);
  memcpy(expected, y, sizeof y);

  /* Each of the two products asks for every thread, though there are fewer experts than threads. */
  pool.threads = THREADS;
  CHECK(fp8mm_use_thread_pool(&pool) == FP8MM_OK && gives_expected(&args));
  CHECK(e.full_runs == 2 && count_threads() == 1);

  /* A pool that is refused leaves the last one in place. */
  pool.threads = 0;
  REFUSED(fp8mm_use_thread_pool(&pool), FP8MM_INVALID_ARGUMENT, "threads");
  pool.threads = THREADS, pool.run = NULL;
  REFUSED(fp8mm_use_thread_pool(&pool), FP8MM_INVALID_ARGUMENT, "run");
  e.in_turn = 0;
  CHECK(gives_expected(&args) && e.full_runs == 4);

  const int runs = e.runs;
  pthread_t other;
  CHECK(pthread_create(&other, NULL, call_without_a_pool, &args) == 0 && pthread_join(other, NULL) == 0);
  CHECK(fp8mm_use_thread_pool(NULL) == FP8MM_OK && gives_expected(&args));
  CHECK(e.runs == runs && count_threads() >= 3);
  free(args.scratch);
  return 0;
}
