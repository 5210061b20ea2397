/* Preloaded, this is a library with a thread that takes every signal, as a driver's written in Go has. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static void *take_signals(void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    for (;;)
        pause();
    return unused;
}

__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, take_signals, NULL);
}
