// cuda_job MIB SECONDS DUTY_PERCENT: holds that memory for that long, with a kernel running that share of the time.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

__device__ unsigned long long now_ns()
{
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void spin(unsigned long long duration_ns)
{
    for (unsigned long long began = now_ns(); now_ns() - began < duration_ns;) {
    }
}

static void check(cudaError_t code)
{
    if (code != cudaSuccess) {
        fprintf(stderr, "cuda_job: %s\n", cudaGetErrorString(code));
        exit(1);
    }
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    void *memory;
    check(cudaMalloc(&memory, strtoull(arguments[1], nullptr, 10) << 20));
    spin<<<1, 1>>>(0);
    check(cudaDeviceSynchronize());
    puts("ready");
    fflush(stdout);

    const long period_ms = 50, periods = (long)(atof(arguments[2]) * 1000 / period_ms), duty = atol(arguments[3]);
    auto due = std::chrono::steady_clock::now();
    for (long period = 0; period < periods; period++) {
        if (duty) {
            spin<<<1, 1>>>(period_ms * duty * 10000);
            check(cudaDeviceSynchronize());
        }
        std::this_thread::sleep_until(due += std::chrono::milliseconds(period_ms));
    }
}
