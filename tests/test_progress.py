from uqbench import progress


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.Progress("training", total=100, done=50) as bar:
        for now[0] in range(1, 51):
            bar.advance()
    assert capsys.readouterr().err == "  training: 70%, 30.0 s left\n  training: 90%, 10.0 s left\n"
