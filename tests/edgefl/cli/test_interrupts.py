"""An interrupt ends a command wherever it falls, and only once."""

import subprocess
import sys

import pytest

COMMAND = """
import signal, sys, time, typing, msgspec
from edgefl.cli import app, main
from edgefl.support.interrupts import until_interrupted

def press(*_):
    signal.raise_signal(signal.{name})

@app.command()
def work():
    exec({work!r})

main()
"""
CARELESS = "from __main__ import press\ntry: press()\nexcept: print('left half done')"
PLACES = {
    "plain code": "press()",
    "an import": "import careless",
    "a bare except": "try: press()\nexcept: pass",
    "a bare except, again and again": "for _ in range(3):\n try: press(); time.sleep(60)\n except: pass",
    "a finalizer": "type('Careless', (), {'__del__': press})()",
    "a hash that msgspec takes": (
        "mark = type('Mark', (), {'__hash__': lambda _: armed and armed.pop()() or 0})()\n"
        "globals()['armed'] = []; kind = typing.Annotated[int, mark]; armed.append(press); msgspec.convert(1, kind)"
    ),
}


def run(folder, work, name="SIGINT"):
    (folder / "careless.py").write_text(CARELESS)
    command = [sys.executable, "-c", COMMAND.format(name=name, work=work), "work"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return ended.returncode, ended.stdout, ended.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("place", PLACES)
def test_an_interrupt_ends_the_command_quietly(tmp_path, place, name):
    assert run(tmp_path, f"{PLACES[place]}\ntime.sleep(30); print('ran on')", name) == (130, "", "")


def test_cleaning_up_is_not_interrupted_again(tmp_path):
    work = "import atexit; atexit.register(time.sleep, 0.3)\ntry: press()\nfinally: time.sleep(0.3); print('clean')"
    assert run(tmp_path, work) == (130, "clean\n", "")


def test_a_command_goes_on_after_the_block_that_an_interrupt_ends(tmp_path):
    work = "with until_interrupted(): press(); print('missed')\ntime.sleep(0.3); print('went on')"
    assert run(tmp_path, work) == (0, "went on\n", "")


def test_other_failures_of_finalizers_are_still_reported(tmp_path):
    assert "ZeroDivisionError" in run(tmp_path, "type('Broken', (), {'__del__': lambda _: 1 / 0})()")[2]
