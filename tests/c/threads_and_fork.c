/* Threads race through the library's first use while the process forks. Each keeps its own error. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

enum { THREADS = 4, CALLS = 30, FORKS = 20, PATIENCE_SECONDS = 120 };

static example examples[THREADS + 1];

static void* work(void* data) {
  example* e = data;
  const int mine = -1 - (int)(e - examples);
  char words[32];
  snprintf(words, sizeof words, "max_sms is %d,", mine);
  for (int call = 0; call < CALLS; ++call) {
    fp8mm_gemm_args good = example_call(e), bad = good;
    bad.max_sms = mine;
    CHECK(fp8mm_gemm(&bad) == FP8MM_INVALID_ARGUMENT);
    CHECK(fp8mm_gemm(&good) == FP8MM_OK && is_right(e));
    CHECK(strstr(fp8mm_last_error(), words));
  }
  return NULL;
}

/* Runs after the main thread's thread-local objects are destroyed. */
static void call_during_exit(void) {
  fp8mm_gemm_args args = example_call(examples);
  if (fp8mm_gemm(&args) != FP8MM_OK || !is_right(examples)) _exit(1);
  if (fp8mm_gemm(NULL) == FP8MM_OK || !strstr(fp8mm_last_error(), "args is NULL")) _exit(1);
}

int main(void) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; ++i) CHECK(pthread_create(&threads[i], NULL, work, &examples[i]) == 0);
  for (int i = 0; i < FORKS; ++i) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
      alarm(PATIENCE_SECONDS);
      const fp8mm_gemm_args args = example_call(&examples[THREADS]);
      _exit(fp8mm_gemm(&args) == FP8MM_OK && is_right(&examples[THREADS]) ? 0 : 1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  for (int i = 0; i < THREADS; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  CHECK(strcmp(fp8mm_last_error(), "") == 0);
  work(&examples[THREADS]);
  return atexit(call_during_exit);
}
