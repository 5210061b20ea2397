from bench import measuring


def test_resident_collector(server, cuda_job, bare, figure):
    for _ in range(8):
        cuda_job(1024, duty_percent=10)
    share, size_mb = measuring.resident_cost(server.spawn(bare.gpuwho, "collect", "--follow"), seconds=30)
    figure("collect --follow, one GPU, 8 busy CUDA processes", share, "%", at_most=1)
    figure("  resident", size_mb, "MB", at_most=50)
