"""The packed client under Node, its size and its types."""

import gzip
import shutil

from harness.processes import ADMIN_KEY, DECIDE_KEY, KEYS, PUBLIC_KEY
from tests.support.docs import examples
from tests.support.typescript import CLIENT, TOOLS, bundled, run_in

TSC = TOOLS / ".bin" / "tsc"
STRICTLY = "--noEmit --strict --skipLibCheck --module nodenext --target es2022"


def test_under_node(app, start_service):
    service = start_service(PROPENSE_PUBLIC_KEYS=PUBLIC_KEY, **KEYS)
    keys = {"ADMIN_KEY": ADMIN_KEY, "DECIDE_KEY": DECIDE_KEY, "PUBLIC_KEY": PUBLIC_KEY}
    tests = shutil.copy(CLIENT / "test" / "node.test.js", app)
    run_in(app, "node", "--test", tests, PROPENSE_URL=service.url, **keys)

    service.put("headline", arms=["plain", "bold"])
    for page in ("docs/client.md", "docs/openfeature.md", CLIENT / "README.md"):
        program = ["node", "--input-type=module", "-e", examples(page, "js", service)[0]]
        run_in(app, *program, PROPENSE_KEY=DECIDE_KEY)
    assert (service.get("headline")["decisions"], service.get("headline")["rewards"]) == (3, 2)


def test_it_is_under_5_kb_gzipped_even_with_its_providers(app):
    everything = 'export * from "propense"; export * from "propense/openfeature";'
    assert len(gzip.compress(bundled(app, everything, "--minify", "--platform=neutral"))) < 5_000


def test_its_types_are_those_of_the_openapi_document(app, service):
    made = run_in(CLIENT, "node", "scripts/types.js", service.url)
    assert made == (CLIENT / "src" / "api.ts").read_text(), "run scripts/types.js again"


def test_its_types_and_those_that_others_generate_accept_any_json(app, service):
    generate = TOOLS / ".bin" / "openapi-typescript"
    run_in(app, generate, f"{service.url}/openapi.json", "--output", "generated.ts")
    (app / "other.ts").write_text(
        """import type { components } from "./generated.js";
        type Schemas = components["schemas"];
        export const choose: Schemas["ChooseRequest"] = {
          experiment: "e", unit: 5001, context: { reader: { age: 41, likes: ["sport"] } },
        };
        export const reward: Schemas["RewardRequest"] = { decision_id: "d" };
        export const event: Schemas["Event"] = { unit: "u", name: "view" };"""
    )
    run_in(app, TSC, *STRICTLY.split(), shutil.copy(CLIENT / "test" / "usage.ts", app), "other.ts")
