"""What tests need of the system. Without it a test skips, and names the Debian package."""

import os
import shutil
import subprocess

import pytest

PACKAGES = {
    "arm-none-eabi-gcc": "gcc-arm-none-eabi",
    "certutil": "libnss3-tools",
    "epmd": "rabbitmq-server",
    "mosquitto_pub": "mosquitto-clients",
    "node": "nodejs",
    "systemd-analyze": "systemd",
}  # the others are named as their programs
C_LIBRARIES = {"gcc": "libc6-dev", "arm-none-eabi-gcc": "libnewlib-arm-none-eabi"}


def require(program):
    """The program's path."""
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    if path is None:
        pytest.skip(f"needs {program}, from the package {PACKAGES.get(program, program)}")
    if program in C_LIBRARIES:
        require_header(path, "math.h", C_LIBRARIES[program])
    return path


def require_header(compiler, header, package):
    command = [require(compiler) if compiler in C_LIBRARIES else compiler, "-E", "-"]
    if subprocess.run(command, input=f"#include <{header}>".encode(), capture_output=True, check=False).returncode:
        pytest.skip(f"needs {header}, from the package {package}")
