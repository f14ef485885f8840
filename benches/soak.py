"""Memory over five million reviews, with the rules changing all the while."""

import subprocess
import time

from support import LAB, MIRROR, counted, memory, mirrorhook, prepare, review, table

STEP, TOTAL = 1_000_000, 5_000_000


def main() -> None:
    rules = LAB / "soak.yaml"
    rules.write_text(f"mirror: {MIRROR}")
    server = mirrorhook(8001, f"--rules {rules}")
    command, rows, edits = prepare(server, review()), [], 0
    for done in range(STEP, TOTAL + 1, STEP):
        load = subprocess.Popen(f"{command} -n{STEP}".split(), stdout=subprocess.PIPE, text=True)
        while load.poll() is None:
            edits += 1
            rules.write_text(f"mirror: {MIRROR} # {edits}")
            # A file must stand for two polls to be read.
            time.sleep(0.6)
        assert f" {STEP} succeeded" in load.communicate()[0]
        reloads = counted(server, 'rules_reloads_total{result="ok"}') - 1
        assert reloads >= edits / 2, f"only {reloads} of {edits} edits were loaded"
        rows.append([done, reloads, memory(server.process.pid), memory(server.process.pid, "RssAnon")])
    table("Soak", [["reviews", "reloads", "RSS MiB", "of that, not the binary's file"], *rows])


main()
