"""One command that checks a GPU: `python -m uqbench.benchmarks.gpu`."""
