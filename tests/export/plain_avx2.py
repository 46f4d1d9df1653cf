"""Encode an image on an x86 CPU without VNNI, whose 16-bit sums of products can saturate."""

import json
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """if True:
    import sys
    from numpy._core._multiarray_umath import __cpu_features__ as has
    from fewclip.runtime import Encoder
    assert has["AVX2"] and not has["AVX512F"]
    print(Encoder(sys.argv[1]).encode_image(sys.argv[2])[0].tolist())
"""


def encode_on_plain_avx2(encoder, photo):
    """On this CPU if it is such a one, and otherwise on an emulated one, which takes half a minute."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("needs Linux on x86")
    features = set(re.findall("avx2|avx512|vnni", Path("/proc/cpuinfo").read_text()))
    emulator = [] if features == {"avx2"} else ["qemu-x86_64", "-cpu", "Haswell"]
    if emulator and not shutil.which(emulator[0]):
        pytest.skip("needs qemu-user")
    command = [*emulator, sys.executable, "-c", SCRIPT, encoder, photo]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
