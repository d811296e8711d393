from uqbench.messages import progress


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.Progress("training", total=100, done=50) as bar:
        for now[0] in range(1001, 1051):  # after a slow first step
            bar.advance()
    assert capsys.readouterr().err == "  training: 71%, 29.0 s left\n  training: 91%, 9.0 s left\n"
