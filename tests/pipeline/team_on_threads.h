// The little of CUDA that the steps' kernels use, on the host's threads. Blocks run one after another.
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <mutex>

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
#define __trap abort

struct Place { unsigned x, y; };
static const Place blockDim = {3, 2};
static thread_local Place threadIdx, blockIdx;
static pthread_barrier_t barrier;
static std::mutex atomic;

static void __syncthreads() { pthread_barrier_wait(&barrier); }
template <class T> void atomicAdd(T *all, T own) { std::lock_guard held(atomic); *all += own; }
template <class T> void atomicMax(T *all, T own) { std::lock_guard held(atomic); *all = own > *all ? own : *all; }

extern "C" void prepare() { pthread_barrier_init(&barrier, nullptr, blockDim.x * blockDim.y); }
extern "C" void become(unsigned block, unsigned thread) {
    blockIdx = {block, 0}, threadIdx = {thread % blockDim.x, thread / blockDim.x};
}
