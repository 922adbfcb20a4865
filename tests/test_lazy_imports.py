"""`import whyso` loads no library that is slow to import."""

import subprocess
import sys

SCRIPT = """
import sys
from whyso import Explainer, maskers

slow_modules = {"numba", "scipy", "sklearn", "pandas", "matplotlib"}
print(sorted(slow_modules & set(sys.modules)))
"""


def test_import_loads_no_slow_library():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert process.stdout == "[]\n"
