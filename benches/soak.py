"""Memory over five million reviews, with connections coming and going and the rules changing all the while."""

import subprocess
import time
from itertools import count

from support import LAB, MIRROR, counted, memory, mirrorhook, prepare, review, table

MILLIONS, RUNS_IN_A_MILLION = 5, 10
REVIEWS_IN_A_RUN = 1_000_000 // RUNS_IN_A_MILLION
# From the second million to the last, this is 35 bytes for every 1,000 reviews.
MAX_GROWTH_MIB = 0.1
RULES = LAB / "soak.yaml"
EDITS = count(1)


def run_while_editing(command: str) -> int:
    """Returns the number of the last edit."""
    load = subprocess.Popen(f"{command} -n{REVIEWS_IN_A_RUN}".split(), stdout=subprocess.PIPE, text=True)
    edit = 0
    while load.poll() is None:
        edit = next(EDITS)
        RULES.write_text(f"mirror: {MIRROR} # {edit}")
        # A file must stand for two polls to be read.
        time.sleep(0.6)
    assert f" {REVIEWS_IN_A_RUN} succeeded" in load.communicate()[0]
    return edit


def main() -> None:
    RULES.write_text(f"mirror: {MIRROR}")
    server = mirrorhook(8001, f"--rules {RULES}")
    command = prepare(server, review())
    rows, lowest = [], []
    for million in range(1, MILLIONS + 1):
        samples = []
        for _ in range(RUNS_IN_A_MILLION):
            edits = run_while_editing(command)
            samples.append(memory(server.process.pid, "RssAnon"))
        reloads = counted(server, 'rules_reloads_total{result="ok"}') - 1
        assert reloads >= edits / 2, f"only {reloads} of {edits} edits were loaded"
        rows.append([million, reloads, min(samples), max(samples)])
        lowest.append(min(samples))
    table("Soak, without the binary's file", [["million", "reloads", "lowest MiB", "highest MiB"], *rows])
    assert lowest[-1] - lowest[1] <= MAX_GROWTH_MIB, "memory grows"


main()
