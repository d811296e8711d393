import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

# A trained plugin that stops at a step for as long as the file `held.hold` exists.
HELD = """
    import os
    import time
    from pathlib import Path

    from uqbench import Classifier, Method, Prediction, entropy, log_probabilities

    HERE = Path(__file__).parent
    HOLD = Path(__file__).with_suffix(".hold")  # not by its name, which would put it in the key
    if (HERE / "held.toml").exists():  # so that a training of seconds leaves checkpoints
        from uqbench.training import loop

        loop.CHECKPOINT_INTERVAL_SECONDS = 0


    class Holding(Classifier):
        def after_step(self, batch):
            with (HERE / "steps").open("a") as steps:
                print(batch.step, os.environ.get("FROM_SETUP", "-"), file=steps)
            if batch.step == 15 and HOLD.exists():
                (HERE / "pid.new").write_text(str(os.getpid()))
                (HERE / "pid.new").rename(HOLD.with_suffix(".pid"))
                while HOLD.exists():
                    time.sleep(0.05)


    class Held(Method):
        name = "held"

        def build(self, backbone, classes):
            return Holding(backbone, classes)

        def predict(self, query):
            logits = query.outputs().logits
            return Prediction(log_probabilities(logits), entropy(logits))
"""
SUITE = """
    methods = ["softmax", "held"]
    [benchmarks.digits]
    train = "digits"
    epochs = 2
"""


class Processes:
    """Real `uqbench run` processes on a suite with the plugin above."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *flags, out="out"):
        command = [sys.executable, "-m", "uqbench", "run", "held.toml", "--plugin", "held.py"]
        log = self.folder / f"{len(self.started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*command, "--threads", "1", "--out", out, *flags],
                cwd=self.folder,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.log = log.read_text
        self.started.append(process)
        return process

    def hold(self):
        (self.folder / "held.hold").touch()

    def release(self):
        (self.folder / "held.hold").unlink(missing_ok=True)

    def held_pid(self):
        """Wait until training reaches the held step."""
        self.until((self.folder / "held.pid").exists)
        pid = int((self.folder / "held.pid").read_text())
        (self.folder / "held.pid").unlink()
        return pid

    def steps(self):
        return [line.split() for line in (self.folder / "steps").read_text().splitlines()]

    def scores(self, out="out"):
        from uqbench import load_run

        return load_run(self.folder / out).samples["uncertainty"].tolist()

    def until(self, condition):
        deadline = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline, [process.log() for process in self.started]
            time.sleep(0.1)


@pytest.fixture
def processes(write, cache, tmp_path):
    write("held.py", HELD)
    write("held.toml", SUITE)
    running = Processes(tmp_path)
    yield running
    running.release()
    for process in running.started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def serial_scores(bench, write, monkeypatch, tmp_path):
    """What that suite gives in one process that nothing interrupts."""
    import torch

    threads = torch.get_num_threads()
    with monkeypatch.context() as patch:
        patch.setenv("UQBENCH_CACHE", str(tmp_path / "serial-cache"))
        run = bench(SUITE, plugins=(write("serial/held.py", HELD),), threads=1)
    torch.set_num_threads(threads)
    return run.samples["uncertainty"].tolist()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def slurm():
    """A one-node Slurm on loopback. It has no accounting database, so sacct fails."""
    if not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "sbatch"])) or os.geteuid():
        pytest.skip("needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    # Not under pytest's folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        folder.chmod(0o755)
        settings = {
            "ClusterName": "tests",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "AuthInfo": f"socket={folder}/munge,cred_expire=5",  # a requeue waits this long
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "SlurmdParameters": "config_overrides",
            "KillWait": 1,
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool",
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "node.pid",
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
            "PartitionName": "only Nodes=ALL Default=YES",
        }
        (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "spool").mkdir()
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        munge = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        commands = [
            ["munged", "--foreground", "--force", f"--socket={folder}/munge", *munge],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ]
        daemons = []
        try:
            with (folder / "log").open("w") as log:
                for command in commands:
                    daemons.append(subprocess.Popen(command, stdout=log, stderr=log))
                    time.sleep(0.5)
            deadline = time.monotonic() + 60
            while subprocess.getoutput("sinfo --noheader --format=%t") != "idle":
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.5)
            yield
            subprocess.run(["scancel", "--me"], check=True)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
