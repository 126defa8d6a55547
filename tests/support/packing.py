"""What the tests of copies, checksum lists and archives share."""

import os
import subprocess
import sys

ODD_NAMES = [
    "two  spaces ",
    " leading space",
    "*star",
    "[brackets].txt",
    "-",
    "--dash",
    "line\nbreak",
    "carriage\r",
    "back\\slash\\n",
    "naïve/数据.txt",
    "long/" * 30 + "name",
]
if sys.platform != "darwin":  # whose file system holds only UTF-8 names
    ODD_NAMES += [os.fsdecode(b"latin-\xe9"), os.fsdecode(b"\xff" * 120)]


def write_odd_files(project, folder):
    """Returns the content of each name."""
    contents = {name: os.fsencode(name) * 2 for name in ODD_NAMES}
    for name, content in contents.items():
        project.write(f"{folder}/{name}", content)
    return contents


def tool(*command, **options):
    """Run a real program, which must succeed without a complaint, and return what it prints."""
    done = subprocess.run(command, capture_output=True, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout
