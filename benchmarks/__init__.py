"""Built-in suites and the speed benchmark."""

from pathlib import Path

# So that a script in speed/ runs as `python -m uqbench.benchmarks.NAME`.
__path__.append(str(Path(__file__).with_name("speed")))
