"""Run the benchmark, and exit with 1 if a target that must be reached is missed."""

import argparse
import compileall
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import jobs
from archives import pack_fp32, pack_much_text
from growth import growth, many_entries, many_steps
from lora import lora_merge
from model_gate import model_check
from on_a_cluster import cluster
from rank_files import fsdp, many_ranks
from row_packing import pack_rows, pack_rows_growth
from rows import data_check
from secrets_scan import secrets_scan
from small_files import small_files
from transfers import card_fix, download, transfers

import releasebuild

JOBS = [jobs.reshard, jobs.convert, jobs.pack, jobs.dataset, jobs.nothing_to_do, jobs.reshard_large, jobs.pack_text]
JOBS += [pack_much_text, pack_fp32, small_files, transfers, download, card_fix, lora_merge]
JOBS += [pack_rows, pack_rows_growth, data_check, secrets_scan]
JOBS += [model_check]
BY_NAME = {
    job.__name__: job for job in (*JOBS, jobs.transposed, fsdp, many_ranks, growth, many_steps, many_entries, cluster)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"among {', '.join(BY_NAME)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each side, of which the median counts")
    parser.add_argument("--folder", default=".", help="where the data goes; it should be on a real disk")
    args = parser.parse_args()
    if unknown := set(args.jobs) - BY_NAME.keys():
        parser.error(f"there is no job {min(unknown)}")
    if missing := [program for program in ("tar", "pigz", "gzip", "openssl") if not shutil.which(program)]:
        parser.error(f"install {' and '.join(missing)} first")

    # pip has compiled the peers, and would have compiled us but for the editable install.
    compileall.compile_dir(Path(releasebuild.__file__).parent, quiet=1)
    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}")
    missed = False
    for name in args.jobs or BY_NAME:
        print(f"\n[{name}]")
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=args.folder) as folder:
            for finding in BY_NAME[name](Path(folder).resolve(), args.rounds):
                print(finding, flush=True)
                missed |= finding.holds is False
    sys.exit(missed)


if __name__ == "__main__":
    main()
