def test_check_changes_nothing(server):
    server.play("gpu accounting=1", "gpu persistence=0", "gpu mig=1", traced=True)
    result = server.run("setup", "--check")
    assert result.stdout.splitlines() == [
        "GPU 0  accounting enabled (buffer of 4000 processes)",
        "GPU 1  accounting disabled",
        "GPU 2  accounting disabled: not supported (NVML code 3)",
    ]
    assert (result.returncode, "persistence" in result.stderr, server.calls("set_accounting")) == (0, True, 0)


def test_it_turns_the_mode_on_and_says_what_to_run(server):
    server.play("gpu", "gpu", traced=True)
    out = server.output("setup")
    assert (out.count("accounting enabled"), server.calls("set_accounting")) == (2, 2)
    assert "gpuwho collect" in out
    assert server.output("setup", "--quiet") == ""


def test_a_refusal_is_exit_1_and_the_other_gpus_are_still_done(server):
    server.play("gpu", "gpu", "fault call=set_accounting gpu=0 code=4", traced=True)
    assert "GPU 0: permission denied" in server.error("setup", "--quiet")
    assert server.calls("set_accounting") == 2
