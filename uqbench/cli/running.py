"""`uqbench run`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

_option = typer.Option
_data = partial(typer.Option, rich_help_panel="Your own data")
_model = partial(typer.Option, rich_help_panel="The network and its inputs")
_where = partial(typer.Option, rich_help_panel="Where it runs")


def run(
    suite: Annotated[
        str | None,
        typer.Argument(
            help="A built-in suite (see `uqbench list`) or a TOML file that describes one."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        _option(help="The folder for the results and the report. The default is reports/SUITE."),
    ] = None,
    methods: Annotated[
        str | None,
        _option(help="The methods to compare, with commas, in place of the suite's own list."),
    ] = None,
    seeds: Annotated[
        int | None,
        _option(
            help="How many times to repeat each benchmark, each with another random seed.",
            min=1,
            max=1000,
        ),
    ] = None,
    plugin: Annotated[
        list[Path] | None,
        _option(
            help="A Python file whose methods, data sets or networks join the run. May be repeated."
        ),
    ] = None,
    force: Annotated[
        list[str] | None,
        _option(help="A method to compute again although its results are cached. May be repeated."),
    ] = None,
    max_steps: Annotated[
        int | None,
        _option(help="Stop each training after this many steps, to try out a long suite.", min=1),
    ] = None,
    dry_run: Annotated[
        bool,
        _option(
            "--dry-run", help="List the jobs and which of them are cached, without running them."
        ),
    ] = False,
    train: Annotated[
        str | None,
        _data(
            help=(
                "The labelled data: a folder with one subfolder per class, a CSV, an image list, "
                "an npz file or a data set's name."
            )
        ),
    ] = None,
    ood: Annotated[
        list[str] | None,
        _data(
            help=(
                "Out-of-distribution (OoD) data that methods should reject: a folder, a CSV, an "
                "npz file or a data set's name. May be repeated."
            )
        ),
    ] = None,
    validation: Annotated[
        str | None, _data(help="The labelled validation split, if it is apart from --train.")
    ] = None,
    test: Annotated[
        str | None, _data(help="The labelled test split, if it is apart from --train.")
    ] = None,
    hold_out: Annotated[
        str | None, _data(help="Classes to leave out of training and use as OoD data, with commas.")
    ] = None,
    validation_ood: Annotated[
        str | None, _data(help="OoD data for tuning options, apart from the data that is tested.")
    ] = None,
    auxiliary: Annotated[
        str | None,
        _data(help="Outliers for the methods that train on some, such as outlier-exposure."),
    ] = None,
    shift: Annotated[
        list[str] | None,
        _data(
            help=(
                "Labelled data of the same classes from another source, or a folder of CIFAR-10-C's"
                " .npy files. May be repeated."
            )
        ),
    ] = None,
    corruptions: Annotated[
        bool,
        _data("--corruptions", help="Also test on damaged copies of the ID test images."),
    ] = False,
    corruption: Annotated[
        list[str] | None,
        _data(help="Test on these kinds of damage alone, such as blur,jpeg. May be repeated."),
    ] = None,
    soft_labels: Annotated[
        str | None,
        _data(help="An npz file whose `counts` has people's votes on each ID test input."),
    ] = None,
    root: Annotated[
        str | None,
        _data(
            help="The folder that the paths in image lists start from, or OpenOOD's data folder."
        ),
    ] = None,
    group: Annotated[
        str | None,
        _data(
            help=(
                "Keep related inputs, such as one patient's, in one split. Give a CSV column, an "
                "npz array or a regular expression for file names."
            )
        ),
    ] = None,
    skip_bad: Annotated[
        bool, _data("--skip-bad", help="Leave out unreadable images and rows instead of stopping.")
    ] = False,
    backbone: Annotated[
        str | None,
        _model(
            help=(
                "The network: a built-in one (see `uqbench list`), any timm model's name, or your"
                " own as file.py:name."
            )
        ),
    ] = None,
    fine_tune: Annotated[
        bool,
        _model(
            "--fine-tune",
            help="Train all of a pretrained backbone. By default only its head is trained.",
        ),
    ] = False,
    validation_apart: Annotated[
        bool,
        _model(
            "--validation-apart",
            help=(
                "Never fit on the validation split. By default, with a frozen backbone and little "
                "data, methods are cross-fitted and then fitted on it too."
            ),
        ),
    ] = False,
    checkpoint: Annotated[
        list[str] | None,
        _model(
            help=(
                "The weights of a classifier that you trained, for the network in --backbone. "
                "Repeat it, or give a pattern in quotes such as 's*/best.ckpt', for one seed "
                "each."
            )
        ),
    ] = None,
    classes: Annotated[
        str | None,
        _model(help="The class names in the order of the checkpoint's outputs, with commas."),
    ] = None,
    size: Annotated[
        int | None, _model(help="The height and width, in pixels, that images are resized to.")
    ] = None,
    resize: Annotated[
        str | None, _model(help="How to make images square: crop, squash or pad.")
    ] = None,
    crop_fraction: Annotated[
        float | None,
        _model(help="The central share of the resized image that is kept, such as 0.875."),
    ] = None,
    interpolation: Annotated[
        str | None, _model(help="How to resize images: nearest, bilinear, bicubic or lanczos.")
    ] = None,
    value_range: Annotated[
        str | None,
        _model(
            help=(
                "The values that become black and white in images that are not 8-bit, such as "
                "7000,9000 for a thermal camera's."
            )
        ),
    ] = None,
    mean: Annotated[
        str | None,
        _model(help="The mean to subtract from each channel, from 0 to 1, such as 0.5,0.5,0.5."),
    ] = None,
    deviation: Annotated[
        str | None,
        _model(
            help=(
                "The standard deviation to divide each channel by, on a scale from 0 to 1, such "
                "as 0.25,0.25,0.25."
            )
        ),
    ] = None,
    epochs: Annotated[
        int | None, _model(help="The number of epochs that each network is trained for.")
    ] = None,
    device: Annotated[
        str | None,
        _where(
            help=(
                "The device to compute on: cpu, cuda, cuda:N or mps. The default is cuda if it is"
                " available."
            )
        ),
    ] = None,
    workers: Annotated[
        int | None,
        _where(
            help=(
                "The number of processes that run jobs. The default is one per GPU, or one on a "
                "CPU. With 0, jobs run in the main process."
            ),
            min=0,
            max=256,
            envvar="UQBENCH_WORKERS",
        ),
    ] = None,
    threads: Annotated[
        int | None, _where(help="The number of CPU threads that each job uses.", min=1, max=1024)
    ] = None,
    slurm: Annotated[
        bool, _where("--slurm", help="Submit the jobs to a Slurm cluster and wait for them.")
    ] = False,
    sbatch: Annotated[
        list[str] | None,
        _where(help="An option to pass to sbatch, such as partition=gpu. May be repeated."),
    ] = None,
    slurm_setup: Annotated[
        list[str] | None,
        _where(
            help=(
                "A shell line to run before each Slurm job, such as 'module load cuda'. May be "
                "repeated."
            )
        ),
    ] = None,
    array_limit: Annotated[
        int | None, _where(help="The largest number of Slurm jobs that may run at once.", min=1)
    ] = None,
) -> None:
    """Train and score a suite's methods, and write a report.

    Name a suite, as in `uqbench run quick`, or give your own data with --train.

    To resume an interrupted run, repeat the command.
    """
    flags = dict(locals())
    from uqbench.api.running import start

    succeeded, _ = start(flags.pop("suite"), flags)
    if not succeeded:
        raise typer.Exit(1)
