// cuda_poller MIB [managed]: its threads keep making the calls that crash a parked process. Each line on stdin makes it
// check its memory against the number of kernels run, and print that number.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <unistd.h>

__global__ void count_up(unsigned *first, unsigned *last)
{
    ++*first;
    ++*last;
}

static void check(cudaError_t code)
{
    if (code != cudaSuccess && code != cudaErrorNotReady) {
        fprintf(stderr, "cuda_poller: %s\n", cudaGetErrorString(code));
        _Exit(1);
    }
}

template <typename Call> static void keep_calling(Call call)
{
    std::thread([call] {
        for (;; std::this_thread::sleep_for(std::chrono::microseconds(100)))
            check(call());
    }).detach();
}

int main(int count, char **arguments)
{
    static unsigned *memory, *managed, launched;
    static size_t words = strtoull(arguments[1], nullptr, 10) << 18, free_bytes, total_bytes;
    static cudaStream_t stream;
    static cudaEvent_t event;
    static std::mutex launching;
    check(cudaMalloc(&memory, words * 4));
    check(cudaMemset(memory, 0, words * 4));
    if (count > 2)
        check(cudaMallocManaged(&managed, 1 << 20));
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&event));

    keep_calling([] {
        std::lock_guard<std::mutex> guard(launching);
        count_up<<<1, 1, 0, stream>>>(memory, memory + words - 1);
        launched++;
        return cudaEventRecord(event, stream);
    });
    keep_calling([] { return cudaDeviceSynchronize(); });
    keep_calling([] { return cudaStreamSynchronize(stream); });
    keep_calling([] { return cudaEventSynchronize(event); });
    keep_calling([] { return cudaEventQuery(event); });
    keep_calling([] { return cudaMemGetInfo(&free_bytes, &total_bytes); });

    char line[64];
    for (printf("%d ready\n", getpid()); !fflush(stdout) && fgets(line, sizeof line, stdin);) {
        std::lock_guard<std::mutex> guard(launching);
        unsigned first, last;
        check(cudaMemcpy(&first, memory, 4, cudaMemcpyDeviceToHost));
        check(cudaMemcpy(&last, memory + words - 1, 4, cudaMemcpyDeviceToHost));
        if (first != launched || last != launched)
            _Exit(3);
        printf("%u\n", launched);
    }
    _Exit(0);
}
