"""Run `uqbench ARGUMENTS...` again and again, killing each attempt a little further on.

Attempts are forked, which spares each the import of torch. Prints one line per kill.
"""

import os
import signal
import sys
import time
import traceback

import sklearn.datasets  # noqa: F401
import torch._dynamo  # noqa: F401 (the optimiser would import it in every attempt)

from uqbench.api import launch
from uqbench.cli import app
from uqbench.training import loop as training

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL)
REPORT_KILLS = 3


def attempt(number, report_kills, notes):
    # An entry takes up to three writes, so some attempts must get further than that.
    left = {"write": (2, 4, 3, 4)[number % 4], "step": 5 + 7 * number % 23}
    phase = ["jobs"]

    def count(event, before_dying=lambda: None):
        left[event] -= 1
        if left[event] == 0:
            before_dying()
            chosen = SIGNALS[number % len(SIGNALS)]
            os.write(notes, f"{phase[0]} {event} {chosen.name}\n".encode())
            os.kill(os.getpid(), chosen)
            time.sleep(60)

    def fsync(file, real=os.fsync):
        count("write", lambda: os.ftruncate(file, os.fstat(file).st_size // 2))
        real(file)

    def step(trainer, real=training.Trainer.step):
        count("step")
        real(trainer)
        # Training takes seconds, so it saves after each epoch, or after each step.
        due = number % 4 == 0 or trainer.history.step % trainer.batches.per_epoch == 0
        trainer.checkpoint_seconds = 0 if due else 60

    def publish(*arguments, real=launch.publish):
        phase[0], left["write"] = "report", 1 + 4 * report_kills
        real(*arguments)

    os.fsync, training.Trainer.step, launch.publish = fsync, step, publish
    app(sys.argv[1:])


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    report_kills = 0
    for number in range(80):
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                attempt(number, report_kills, writing)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(writing)
        os.waitpid(child, 0)
        note = os.read(reading, 100).decode()
        print(note, end="", flush=True)
        report_kills += note.startswith("report")
        if not note or report_kills == REPORT_KILLS:
            return


if __name__ == "__main__":
    main()
