"""A profile as tables for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from edgefl.support.plaintext import counted, duration, output_console, printable, text_table
from edgefl_device.profile.figures import MASKED, Bytes, Fit, Profile, Readings, Setting, Time
from edgefl_device.tasks.memory import megabytes

_LAYERS_SHOWN = 6


def print_profile(profile: Profile) -> None:
    console = output_console()
    for part in _parts(profile):
        console.print(Text(printable(part, 1000)) if isinstance(part, str) else part)


def _parts(profile: Profile) -> Iterator[RenderableType]:
    origin = f"from {profile['data']}" if profile["data"] else "made up"
    provider, features = profile["provider"].removesuffix("ExecutionProvider"), profile["features"]
    size = counted(features, "frozen feature") if features else counted(profile["weights"], "weight")
    batches = "" if features else f"batches of {profile['batch_size']}, "
    yield f"{profile['job']}: {profile['model']} with {size}, {profile['strategy']}"
    yield (
        f"One device on this machine: {counted(profile['samples'], 'sample')} ({origin}), "
        f"{batches}{counted(profile['threads'], 'thread')}, {provider}"
    )
    yield f"It {'computes them' if features else 'trains'} on {profile['engine_description']}."
    yield ""
    yield _duration(profile["seconds"])
    yield _sensors(profile["sensors"])
    yield ""
    if layers := profile["layers"][:_LAYERS_SHOWN]:
        share = "Share on ONNX Runtime" if profile["engine"] == "native" else "Share"
        rows = [{"Slowest layers": layer["name"], share: f"{layer['share']:.0%}"} for layer in layers]
        yield text_table(rows, words={"Slowest layers"})
        yield ""
    sizes: dict[str, int] = dict(profile["memory"])  # type: ignore[arg-type]
    sizes["peak"] = sizes.pop("peak")
    yield text_table([{"Memory": name, "Size": decimal(size)} for name, size in sizes.items()], words={"Memory"})
    yield ""
    yield text_table(_traffic_rows(profile), words={"Codec up / down"})
    if any("compact" in (row["codec"], row["codec_down"]) for row in profile["bytes"]):
        yield "compact's sizes depend on the values, so they are only about right."
    if profile["sweep"]:
        yield ""
        yield text_table([_sweep_row(setting) for setting in profile["sweep"]], words=())
    if profile["fit"]:
        yield ""
        yield _verdict(profile["fit"])
        yield from () if features else [_largest_batch(profile["fit"]["largest_batch"], profile["batch_statistics"])]


def _duration(seconds: Time) -> str:
    if not seconds["steps"]:
        return f"Summing them and judging the model takes {_time(seconds['round'])}, transfers aside."
    head = f", and a head round {_time(seconds['head_round'])}" if seconds["head_round"] else ""
    return (
        f"A step takes {_time(seconds['step'])}. "
        f"A round of {counted(seconds['steps'], 'step')} takes {_time(seconds['round'])}{head}, transfers aside."
    )


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else duration(seconds)


def _sensors(readings: Readings) -> str:
    temperature, power, throttled = readings["temperature"], readings["power"], readings["throttled"]
    said = {
        "temperature": None if temperature is None else f"{temperature:.1f} °C",
        "power": None if power is None else f"{power:.1f} W",
        "throttling": {None: None, True: "yes, so these times are slow", False: "no"}[throttled],
    }
    if not any(said.values()):
        return "This machine has no readable sensors for temperature, power or throttling."
    return "Just after training: " + "; ".join(f"{name} {text or 'has no sensor'}" for name, text in said.items()) + "."


def _traffic_rows(profile: Profile) -> list[dict[str, str]]:
    def both(counts: Bytes | None) -> str:
        return f"{decimal(counts['up'])} / {decimal(counts['down'])}" if counts else ""

    if profile["features"]:  # sums travel whole
        return [{"Codec up / down": "none", "The exchange": both(profile["bytes"][0]["total"])}]
    masked = profile["bytes"][-1]["codec"] == MASKED
    return [
        {
            "Codec up / down": f"{row['codec']} / {row['codec_down']}" + _whose(index, row["codec"], masked),
            "A round": both(row["round"]),
            "A head round": both(row["head_round"]),
            "Once": both(row["once"]),
            f"All {counted(profile['rounds'] + profile['head_rounds'], 'round')}": both(row["total"]),
        }
        for index, row in enumerate(profile["bytes"])
    ]


def _whose(index: int, codec: str, masked: bool) -> str:
    if codec == MASKED:
        return " (this job)"
    return "" if index else " (under 3 devices)" if masked else " (this job)"


def _sweep_row(setting: Setting) -> dict[str, str]:
    step, rate, peak = setting["step"], setting["samples_per_second"], setting["peak"]
    return {
        "Batch": f"{setting['batch_size']:,}",
        "Threads": str(setting["threads"]),
        "Step": _time(step) if step else "",
        "Samples a second": f"{rate:,.0f}" if rate else "",
        "Estimated peak": decimal(peak) if peak else "does not fit",
    }


def _verdict(fit: Fit) -> str:
    limit = megabytes(fit["limit"])
    if not fit["fits"]:
        return f"It does not fit in {limit}: {fit['reason']}."
    if fit["adaptations"]:
        return f"It fits in {limit}, if the device is given --memory: it then {' and '.join(fit['adaptations'])}."
    return f"It fits in {limit}."


def _largest_batch(largest: int, batch_statistics: bool) -> str:
    if not largest:
        return "No batch size fits."
    if batch_statistics:
        return f"The largest batch that fits is {largest:,}."
    return f"The largest batch that fits whole is {largest:,}. Larger ones run in pieces, with the same result."
