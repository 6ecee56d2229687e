"""What the board's own sensors say. Nothing is estimated: without a readable sensor, the figure is None."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# Thermal zones of a Jetson that measure nothing: a fixed value, and the fan controller's estimate.
_FALSE_ZONES = ("PMIC-Die", "thermal-fan-est")
_LOWEST_READING = -100_000  # a zone that is powered off reads -256 °C

# The Jetson rails that add up to the module's draw, none of which feeds another.
_MODULE_RAILS = (
    ("VDD_IN",),  # Orin Nano, Orin NX, Xavier NX, TX2
    ("POM_5V_IN",),  # Nano
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # AGX Thor
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)

# Cooling devices that lower a clock, as opposed to fans.
_CLOCK_COOLING = re.compile(r"cpufreq|devfreq|-throttle-alert|-balanced")
# A Pi's flags for a capped clock, throttling and the soft temperature limit, now and not since boot.
_PI_SLOWED = 0b1110


@dataclass(frozen=True)
class Sensors:
    temperature: float | None
    """The hottest thermal zone, in °C."""
    power: float | None
    """Watts into a Jetson module, or out of a Pi 5's power chip, which does not see USB devices and HATs."""
    throttled: bool | None
    """Whether heat or a weak supply is holding a clock down at this moment."""


def read_sensors(root: Path = Path("/")) -> Sensors:
    """Read the sensors of the system mounted at `root`. Never raises."""
    power, throttled = _jetson_power(root), _pi_throttled(root)
    return Sensors(
        temperature=_temperature(root),
        power=_pi_power(root) if power is None else power,
        throttled=_clock_cooled(root) if throttled is None else throttled,
    )


def _temperature(root: Path) -> float | None:
    zones = [zone for zone in _paths(root, "class/thermal/thermal_zone*") if _text(zone / "type") not in _FALSE_ZONES]
    readings = (_number(zone / "temp") for zone in zones)
    return max((milli / 1000 for milli in readings if milli is not None and milli > _LOWEST_READING), default=None)


def _jetson_power(root: Path) -> float | None:
    watts: dict[str, float] = {}
    for label in _paths(root, "bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):  # JetPack 5 and later
        channel = label.name[2]
        millivolts, milliamps = (_number(label.with_name(f"{kind}{channel}_input")) for kind in ("in", "curr"))
        if millivolts is not None and milliamps is not None:
            watts[_text(label)] = millivolts * milliamps / 1e6
    for label in _paths(root, "bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_[012]"):  # JetPack 4
        if (milliwatts := _number(label.with_name(f"in_power{label.name[-1]}_input"))) is not None:
            watts[_text(label)] = milliwatts / 1000
    return next((sum(watts[rail] for rail in rails) for rails in _MODULE_RAILS if watts.keys() >= set(rails)), None)


def _pi_power(root: Path) -> float | None:
    report = _ask_pi_firmware(root, "pmic_read_adc")
    amps = dict(re.findall(r"(\w+)_A current\(\d+\)=(\d+\.\d+)A", report))
    volts = dict(re.findall(r"(\w+)_V volt\(\d+\)=(\d+\.\d+)V", report))
    if not amps or not amps.keys() <= volts.keys():
        return None
    return sum(float(amps[rail]) * float(volts[rail]) for rail in amps)


def _pi_throttled(root: Path) -> bool | None:
    flags = _ask_pi_firmware(root, "get_throttled").partition("throttled=")[2]
    if not flags:  # a service outside the video group can still read the kernel's older copy
        flags = "".join(map(_text, _paths(root, "devices/platform/soc*/*firmware/get_throttled")))
    try:
        return bool(int(flags, 16) & _PI_SLOWED)
    except ValueError:
        return None


def _clock_cooled(root: Path) -> bool | None:
    devices = _paths(root, "class/thermal/cooling_device*")
    states = [_number(device / "cur_state") for device in devices if _CLOCK_COOLING.search(_text(device / "type"))]
    return max((state > 0 for state in states if state is not None), default=None)


def _ask_pi_firmware(root: Path, command: str) -> str:
    program = root / "usr/bin/vcgencmd"
    try:
        if not program.exists():  # spares every other machine a process
            return ""
        answer = subprocess.run([program, command], capture_output=True, timeout=1, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return answer.stdout.decode(errors="replace")


def _paths(root: Path, pattern: str) -> list[Path]:
    try:
        return list((root / "sys").glob(pattern))
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        # A sleeping sensor answers EAGAIN, which Python turns into None instead of an error.
        return (path.read_bytes() or b"").decode(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    try:
        return int(_text(path))
    except ValueError:
        return None
