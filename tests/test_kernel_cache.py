import os
import subprocess
import sys

KERNEL = """
from streamvid._kernels.jit import kernel
from rules import step

@kernel
def advance(x):
    return step(x)

print(advance(1))
"""


def test_the_cache_notices_an_edit_to_what_a_kernel_inlines(tmp_path):
    (tmp_path / "main.py").write_text(KERNEL)

    def run(amount):
        helper = f"from streamvid._kernels.jit import helper\nstep = helper(lambda x: x + {amount})\n"
        (tmp_path / "rules.py").write_text(helper)
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        result = subprocess.run([sys.executable, tmp_path / "main.py"], capture_output=True, text=True, env=environment)
        return int(result.stdout), "compiling" in result.stderr

    assert [run(1), run(1), run(2)] == [(2, True), (2, False), (3, True)]
