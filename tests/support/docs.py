"""The examples of a page of the manual."""

import re
import subprocess
import textwrap
from pathlib import Path

from harness.processes import BIN, environment

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "propense.toml"


def code_blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return list(map(textwrap.dedent, found))


def examples(page, language, service):
    """Word for word, but for the service's address and folder."""
    address, folder = service.url.removeprefix("http://"), str(service.data_dir)
    return [
        block.replace("localhost:8000", address).replace("propense-data", folder)
        for block in code_blocks(page, language)
    ]


def run_example(interpreter, program, service, **settings):
    settings = environment(PROPENSE_URL=service.url, no_proxy="*", **settings)
    settings["PATH"] = f"{BIN}:{settings['PATH']}"
    result = subprocess.run(
        [*interpreter, "-c", program],
        capture_output=True,
        text=True,
        env=settings,
        cwd=service.data_dir.parent,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
