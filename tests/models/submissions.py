"""What a warm call asks of its device."""


def assert_one_submission(runtime, call, model):
    """A GPU replays the model's one plan, and the CPU, which has no queue, runs its steps."""
    for _ in range(3):
        before = runtime.stats()
        call()
    after = runtime.stats()
    counts = [after[name] - before[name] for name in ("replays", "launches", "plans_compiled", "downloads")]
    assert len(model.explain().segments) == 1
    assert counts == ([0, len(model.explain().steps), 0, 0] if runtime.device == "cpu" else [1, 0, 0, 0])
