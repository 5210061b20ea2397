import statistics

from bench import measuring


def test_start_and_stop(server, cuda_job, bare, figure):
    cuda_job(1024, duty_percent=50)
    for action in ("start", "stop"):
        spent = [measuring.timed_ms(measuring.launcher(server, bare.gpuwho, "job", action, n)) for n in range(15)]
        figure(f"job {action}", statistics.median(spent), "ms", at_most=150)
