import subprocess
import sys
from pathlib import Path

import pytest

from edgefl_device.agent.sensors import Sensors, read_sensors

PI_5_RAILS = """\
   3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)=2.50000000A
   3V3_SYS_V volt(9)=3.30000000V
  VDD_CORE_V volt(15)=0.80000000V
     EXT5V_V volt(24)=5.10000000V"""


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def zones(root, readings):
    for index, (kind, reading) in enumerate(readings.items()):
        write(root / f"sys/class/thermal/thermal_zone{index}", type=kind, temp=reading)


def cooling(root, states):
    for index, (kind, state) in enumerate(states.items()):
        write(root / f"sys/class/thermal/cooling_device{index}", type=kind, cur_state=state)


def rails(root, address, **readings):
    for channel, (name, (millivolts, milliamps)) in enumerate(readings.items(), 1):
        files = {f"in{channel}_label": name, f"in{channel}_input": millivolts, f"curr{channel}_input": milliamps}
        write(root / f"sys/bus/i2c/drivers/ina3221/{address}/hwmon/hwmon1", **files)


def vcgencmd(root, script):
    write(root / "usr/bin", vcgencmd=f"#!/bin/sh\n{script}")
    (root / "usr/bin/vcgencmd").chmod(0o755)


def test_machine_without_sensors_reports_none(tmp_path):
    assert read_sensors(tmp_path) == Sensors(None, None, None)


def test_pi_5(tmp_path):
    zones(tmp_path, {"cpu-thermal": 61_150})
    cooling(tmp_path, {"pwm-fan": 2})
    vcgencmd(tmp_path, f'case $1 in get_throttled) echo throttled=0x0;; pmic_read_adc) echo "{PI_5_RAILS}";; esac')
    assert read_sensors(tmp_path) == Sensors(61.15, pytest.approx(0.1 * 3.3 + 2.5 * 0.8), False)


@pytest.mark.parametrize(
    ("flags", "throttled"), [("0x0", False), ("0xf0000", False), ("0x50005", True), ("0x2", True), ("0x80008", True)]
)
def test_pi_4_has_no_power_figure_and_past_throttling_does_not_count(tmp_path, flags, throttled):
    vcgencmd(tmp_path, f"[ $1 = get_throttled ] && echo throttled={flags} || echo 'error=1 error_msg=\"unknown\"'")
    assert read_sensors(tmp_path) == Sensors(None, None, throttled)


@pytest.mark.parametrize("device", ["soc/soc:firmware", "soc@107c000000/soc@107c000000:firmware"])
def test_pi_without_access_to_the_firmware_reads_the_kernels_flags(tmp_path, device):
    vcgencmd(tmp_path, "exit 255")
    write(tmp_path / "sys/devices/platform" / device, get_throttled="e0006")
    assert read_sensors(tmp_path).throttled is True


def test_firmware_that_hangs_is_given_up(tmp_path):
    vcgencmd(tmp_path, "[ $1 = get_throttled ] && exec sleep 600")
    assert read_sensors(tmp_path) == Sensors(None, None, None)


def test_orin_nano_reports_its_input_rail_alone(tmp_path):
    zones(tmp_path, {"cpu-thermal": 48_500, "cv0-thermal": -256_000, "tj-thermal": 50_250})
    cooling(tmp_path, {"cpufreq-cpu0": 0, "pwm-fan": 3, "hot-surface-alert": 1, "gpu-throttle-alert": 0})
    rails(tmp_path, "1-0040", VDD_IN=(5000, 1200), VDD_CPU_GPU_CV=(5000, 300), VDD_SOC=(5000, 280))
    assert read_sensors(tmp_path) == Sensors(50.25, 6.0, False)


def test_agx_orin_adds_its_rails_without_the_one_fed_by_another(tmp_path):
    cooling(tmp_path, {"cpufreq-cpu0": 0, "cpufreq-cpu4": 3})
    rails(tmp_path, "1-0040", VDD_GPU_SOC=(20_000, 200), VDD_CPU_CV=(20_000, 100), VIN_SYS_5V0=(5000, 800))
    rails(tmp_path, "1-0041", NC=(0, 0), VDDQ_VDD2_1V8AO=(5000, 100))
    assert read_sensors(tmp_path) == Sensors(None, 10.0, True)


def test_agx_thor_adds_its_rails(tmp_path):
    rails(tmp_path, "2-0040", VDD_GPU=(20_000, 200), VDD_CPU_SOC_MSS=(20_000, 350), VIN_SYS_5V0=(5000, 800))
    assert read_sensors(tmp_path).power == 15.0


def test_part_of_a_sum_is_not_reported_as_the_whole(tmp_path):
    rails(tmp_path, "1-0040", VDD_GPU_SOC=(20_000, 200), VDD_CPU_CV=(20_000, ""), VIN_SYS_5V0=(5000, 800))
    vcgencmd(tmp_path, f'echo "{PI_5_RAILS}" | head -3')
    assert read_sensors(tmp_path).power is None


def test_jetson_nano_skips_zones_that_measure_nothing(tmp_path):
    zones(tmp_path, {"CPU-therm": 41_500, "PMIC-Die": 100_000, "thermal-fan-est": 43_000})
    monitor = tmp_path / "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0"
    write(monitor, rail_name_0="POM_5V_IN", in_power0_input=4250, rail_name_1="POM_5V_GPU", in_power1_input=900)
    assert read_sensors(tmp_path) == Sensors(41.5, 4.25, None)


def test_unreadable_zones_leave_the_others(tmp_path):
    zones(tmp_path, {"outdoors": -12_000, "empty": "", "noise": "n/a", "binary": 0})
    (tmp_path / "sys/class/thermal/thermal_zone3/temp").write_bytes(b"\xff\xfe")
    (tmp_path / "sys/class/thermal/thermal_zone4/temp").mkdir(parents=True)
    assert read_sensors(tmp_path).temperature == -12


def test_sleeping_sensor_reads_as_absent(tmp_path, monkeypatch):
    zones(tmp_path, {"gpu-thermal": 40_000})
    monkeypatch.setattr(Path, "read_bytes", lambda path: None)  # what a read that fails with EAGAIN returns
    assert read_sensors(tmp_path).temperature is None


def test_peak_memory_remembers_freed_memory_and_not_the_parents():
    ballast = b"x" * 150_000_000
    code = (
        "from edgefl_device.support.process import peak_memory\n"
        "print(peak_memory()); size = 50_000_000; b'x' * size; print(peak_memory())"
    )
    before, after = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert 0 < before < len(ballast)
    assert after - before == pytest.approx(50e6, rel=0.1)
