"""The tutorial, word for word but for the port, from a wheel outside the checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from harness.processes import BIN, environment, free_port

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial(wheel, tmp_path):
    port = str(free_port())
    text = TUTORIAL.read_text().replace("localhost:8000", f"localhost:{port}")
    for file, program in re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", text, re.DOTALL):
        (tmp_path / file).write_text(program)
    shutil.copy(wheel, tmp_path)
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    script += "python -c 'import propense; print(propense.__file__)'"
    folders = [folder for folder in os.get_exec_path() if Path(folder) != BIN]
    settings = environment(
        PATH=os.pathsep.join([str(Path(sys.executable).resolve().parent), *folders]),
        PROPENSE_PORT=port,
        PROPENSE_URL=f"http://127.0.0.1:{port}",
        # The dependencies are borrowed from this environment, so that nothing is downloaded.
        PYTHONPATH=sysconfig.get_path("purelib"),
        PIP_NO_DEPS="1",
        PIP_IGNORE_INSTALLED="1",
    )
    transcript = tmp_path / "transcript.txt"
    with transcript.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=tmp_path,
            env=settings,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = shell.wait(400)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)

    said = transcript.read_text()
    assert status == 0, said
    assert said.splitlines()[-1].startswith(str(tmp_path.resolve() / "venv"))
    assert "top-story is at version 5: model reader" in said, said
    assert "top-story is at version 6: thompson" in said
    *_, promoted = map(float, re.findall(r"([\d.]+)% clicked", said))
    assert promoted > 25
    assert (tmp_path / "report.html").exists()
