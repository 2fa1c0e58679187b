"""The options that several commands share."""

import argparse
from dataclasses import fields, replace
from pathlib import Path

from napari_mrfseg.segmentation.settings import Settings


def add_band_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --bands and --add-band."""
    parser.add_argument(
        "--bands", type=parse_band_numbers, metavar="1,2,4", help="the bands to use (default: all)"
    )
    parser.add_argument(
        "--add-band",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="another raster of the same area, such as a height model",
    )


def add_field_arguments(parser: argparse.ArgumentParser, field_content: str = "class") -> None:
    """Add --field and --layer, which select from a vector file."""
    parser.add_argument(
        "--field", metavar="NAME", help=f"the features' field that holds the {field_content}"
    )
    parser.add_argument(
        "--layer", metavar="NAME", help="the features' layer, if the file has several"
    )


def add_samples_argument(parser: argparse.ArgumentParser, *, required: bool) -> None:
    """Add --samples."""
    parser.add_argument(
        "--samples",
        type=Path,
        action="append",
        default=[],
        required=required,
        metavar="FILE",
        help="polygons, class IDs or a colour mask; once, or once per image",
    )


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the input images of `learn` and `segment`, and the options for preprocessing them."""
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE", help="a raster, a directory or a wildcard"
    )
    add_field_arguments(parser)
    add_band_arguments(parser)
    group = parser.add_argument_group("preprocessing")
    group.add_argument(
        "--border",
        action=argparse.BooleanOptionalAction,
        help="exclude a scan's black border (default: yes, or as in the model)",
    )
    group.add_argument(
        "--margin", type=int, metavar="PIXELS", help="exclude this many pixels at each edge"
    )
    group.add_argument(
        "--light",
        action=argparse.BooleanOptionalAction,
        help="correct exposure and vignetting (default: yes, or as in the model)",
    )
    group.add_argument(
        "--nodata",
        type=float,
        action="append",
        metavar="VALUE",
        help="a stored value that marks missing pixels; repeat it for several",
    )
    group.add_argument(
        "--boundary", type=Path, metavar="FILE", help="exclude what is outside these polygons"
    )
    group.add_argument("--pixel-size", type=float, metavar="METRES", help="for images with no CRS")
    group.add_argument(
        "--reduction",
        type=int,
        choices=range(1, 65),
        metavar="N",
        help="downsample by N, from 1 to 64 (default: 1, or what matches the model)",
    )


def parse_band_numbers(text: str) -> tuple[int, ...]:
    """Parse comma-separated band numbers."""
    try:
        return tuple(int(number) for number in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 1,2,4") from None


def list_auxiliary_inputs(options: argparse.Namespace) -> list[Path]:
    """Return all input files in `options` other than the images."""
    optional_paths = [getattr(options, name, None) for name in ("model", "boundary", "plots")]
    return [*options.samples, *options.add_band, *filter(None, optional_paths)]


def override_settings(settings: Settings, options: argparse.Namespace) -> Settings:
    """Return `settings` with the values that were given on the command line."""
    overrides = {
        field.name: value
        for field in fields(Settings)
        if (value := getattr(options, field.name, None)) is not None
    }
    return replace(settings, **overrides)
