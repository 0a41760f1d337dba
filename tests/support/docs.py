"""The examples of a page of the manual."""

import re
import subprocess
from pathlib import Path

from tests.support.processes import BIN, environment

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "propense.toml"


def examples(page, language, service):
    """Word for word, but for the service's address and folder."""
    text = (ROOT / page).read_text().replace("localhost:8000", service.url.removeprefix("http://"))
    text = text.replace("propense-data", str(service.data_dir))
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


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
